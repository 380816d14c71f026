apiVersion: v2
name: overhear
description: Shows what unmodified LLM programs do, as OpenTelemetry traces and metrics
version: 0.1.0
appVersion: 0.1.0
