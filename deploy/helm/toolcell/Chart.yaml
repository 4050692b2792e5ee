apiVersion: v2
name: toolcell
description: Lets an AI agent write and run its own tools safely.
type: application
version: 0.2.0
appVersion: "0.2.0"
# Pods have user namespaces and an unmasked /proc by default from this version.
kubeVersion: ">=1.33.0-0"
