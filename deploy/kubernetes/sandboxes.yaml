apiVersion: v1
kind: Namespace
metadata:
  name: crannog-sandboxes
  labels:
    # The init container's NET_ADMIN is all that goes beyond `baseline`. The policy below holds the rest.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: crannog, namespace: crannog-sandboxes}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: crannog, namespace: crannog-sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: crannog}
subjects:
  - {kind: ServiceAccount, name: crannog, namespace: crannog}
---
# A second wall, where the cluster enforces it. Each pod confines itself without it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: crannog, namespace: crannog-sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: crannog}
      ports:
        - {port: 2}
---
# Without this, the right to create pods would be root on every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: crannog-sandboxes}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: contexts
      expression: >-
        variables.containers.filter(c, has(c.securityContext)).map(c, dyn(c.securityContext))
        + (has(object.spec.securityContext) ? [dyn(object.spec.securityContext)] : [])
  validations:
    - message: A sandbox shares no namespace with its node.
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)
        && !object.spec.?hostIPC.orValue(false) && variables.containers.all(c, !has(c.ports))
    - message: A sandbox has no volume but emptyDir.
      expression: object.spec.?volumes.orValue([]).all(v, has(v.emptyDir))
    - message: A sandbox is not privileged, and has only the listed capabilities.
      expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false)
        && c.?securityContext.?capabilities.?add.orValue([]).all(name, name in [
        'AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'NET_ADMIN',
        'NET_BIND_SERVICE', 'SETFCAP', 'SETGID', 'SETPCAP', 'SETUID', 'SYS_CHROOT']))
    - message: Only an init container has NET_ADMIN.
      expression: >-
        object.spec.containers.all(c, !('NET_ADMIN' in c.?securityContext.?capabilities.?add.orValue([])))
    - message: A sandbox has a seccomp profile.
      expression: >-
        object.spec.?securityContext.?seccompProfile.hasValue()
        && variables.contexts.all(s, s.?seccompProfile.?type.orValue('') != 'Unconfined')
    - message: A sandbox keeps its AppArmor profile.
      expression: >-
        variables.contexts.all(s, s.?appArmorProfile.?type.orValue('') != 'Unconfined')
        && object.metadata.?annotations.orValue({}).all(key,
        !key.startsWith('container.apparmor.') || object.metadata.annotations[key] != 'unconfined')
    - message: A sandbox keeps its SELinux type, user and role.
      expression: >-
        variables.contexts.all(s, s.?seLinuxOptions.?type.orValue('') in ['', 'container_t']
        && s.?seLinuxOptions.?user.orValue('') == '' && s.?seLinuxOptions.?role.orValue('') == '')
    - message: A sandbox reads no Secret.
      expression: >-
        variables.containers.all(c, !has(c.envFrom)
        && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue()))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: crannog-sandboxes}
spec:
  policyName: crannog-sandboxes
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: crannog-sandboxes}
