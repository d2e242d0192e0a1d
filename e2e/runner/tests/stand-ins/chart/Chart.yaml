apiVersion: v2
name: stand-in
description: Has the shape that the lanes rely on, and runs nothing
version: 0.0.0
appVersion: 0.0.0
