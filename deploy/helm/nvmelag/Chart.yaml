apiVersion: v2
name: nvmelag
description: NVMe latency tracer and PFC storm watchdog, on every node
type: application
version: 0.2.0
appVersion: 0.2.0
