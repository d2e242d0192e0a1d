{{- if not (.Capabilities.APIVersions.Has "agents.x-k8s.io/v1beta1") }}
{{- fail "the Sandbox API is not served" }}
{{- end }}
{{- /* No controller runs here, so a change of the Pods' template gives them other names. */}}
{{- $change := ternary "-upgraded" (ternary "" "-rolled" (empty .Values.podAnnotations)) (eq (toString .Values.image.tag) "next") }}
{{- range $replica := until (int .Values.replicaCount) }}
apiVersion: v1
kind: Pod
metadata:
  name: openshell-{{ $replica }}{{ $change }}
  labels:
    app.kubernetes.io/name: openshell
    app.kubernetes.io/instance: openshell
    pod-template-hash: t{{ $change }}
    {{- if eq (toString $.Values.closedPod) (printf "openshell-%d" $replica) }}
    sandbox-sim/closed: "yes"
    {{- end }}
spec:
  nodeName: {{ $.Values.node | quote }}
  containers:
    - name: gateway
      image: {{ $.Values.image.name }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}
      command: [sh, -c, "echo the gateway is up; sleep 300"]
      ports: [{ name: grpc, containerPort: 8080 }, { name: health, containerPort: 8081 }]
---
{{- end }}
{{- if .Capabilities.APIVersions.Has "route.openshift.io/v1" }}
apiVersion: v1
kind: Service
metadata: { name: openshell }
spec: { clusterIP: None }
---
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: { name: values }
data:
  json: {{ toJson .Values | quote }}
  gateway.toml: |
    [openshell.gateway]
    disable_tls = {{ .Values.server.disableTls }}
    [openshell.drivers.kubernetes]
    namespace = {{ (.Values.sandbox).namespace | default .Values.server.sandboxNamespace | default .Release.Namespace | quote }}
    service_account_name = {{ .Values.sandboxServiceAccount.name | quote }}
    workspace_mode = {{ .Values.server.drivers.kubernetes.workspaceMode | quote }}
    gateway_id = {{ .Values.server.sandboxJwt.gatewayId | quote }}
    topology = {{ .Values.supervisor.topology | quote }}
---
apiVersion: v1
kind: Secret
metadata: { name: openshell-client-tls }
stringData: { ca.crt: the authority, tls.crt: the certificate, tls.key: the key }
---
# `helm uninstall` leaves the rest.
apiVersion: v1
kind: Secret
metadata:
  name: kept-by-policy
  labels: { app.kubernetes.io/instance: openshell }
  annotations: { helm.sh/resource-policy: keep }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hook
  labels: { app.kubernetes.io/instance: openshell }
  annotations: { helm.sh/hook: pre-install }
