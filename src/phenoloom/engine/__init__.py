"""Compiled kernels, mapped over fixed blocks of patients."""
