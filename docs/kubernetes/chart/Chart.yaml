apiVersion: v2
name: allotd
description: A batch and GPU scheduler whose history can be proved
version: 0.3.0
kubeVersion: ">=1.30.0-0"
