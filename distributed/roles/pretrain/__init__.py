"""The process of `rollcast pretrain`."""
