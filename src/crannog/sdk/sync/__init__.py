"""The synchronous SDK, generated from `crannog.sdk.aio`. Only `runtime.py` is written by hand."""
