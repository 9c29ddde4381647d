# An overlay's `images` also sets the image of the helpers in sandboxes' pods.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/crannog-image
