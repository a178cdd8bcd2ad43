"""Completing and diagnosing an installation: the Horovod build and its checks."""
