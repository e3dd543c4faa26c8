{{/* Names are fixed and everything is in kube-system: a cluster has one Mooring. */}}

{{- define "mooring.label" -}}
app.kubernetes.io/name: mooring
{{- end }}

{{- define "mooring.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: mooring
    namespace: kube-system
{{- end }}

{{- define "mooring.exposed" -}}
{{ if or .Values.metrics.expose .Values.metrics.serviceMonitor }}true{{ end }}
{{- end }}

{{- define "mooring.hostNetwork" -}}
{{ if dig "hostNetwork" true .Values.AsMap }}true{{ end }}
{{- end }}

{{/* Outside the host's network, the kubelet's probes cannot reach loopback. */}}
{{- define "mooring.loopback" -}}
{{ if and (include "mooring.hostNetwork" .) (not (include "mooring.exposed" .)) }}true{{ end }}
{{- end }}

{{- define "mooring.classWebhook" -}}
{{ if dig "classWebhook" "enabled" false .Values.AsMap }}true{{ end }}
{{- end }}

{{- define "mooring.withoutMetadata" -}}
{{ if and (eq .Values.config.provider "aws") (not (dig "instanceMetadata" true .Values.AsMap)) }}true{{ end }}
{{- end }}

{{- define "mooring.publishes" -}}
{{ range .Values.config.networks }}{{ if and . .publish }}true{{ end }}{{ end }}
{{- end }}

{{/* Faults between values, for which the schema would give an unclear message. */}}
{{- define "mooring.validate" -}}
{{- $aws := eq .Values.config.provider "aws" }}
{{- if and .Values.credentials.roleARN (not $aws) }}
{{- fail "credentials.roleARN is for AWS; DigitalOcean takes credentials.secretName" }}
{{- end }}
{{- if and .Values.credentials.roleARN .Values.credentials.secretName }}
{{- fail "set credentials.roleARN or credentials.secretName, not both" }}
{{- end }}
{{- if hasKey (.Values.podLabels | default dict) "app.kubernetes.io/name" }}
{{- fail "podLabels cannot set app.kubernetes.io/name: the Deployment finds its pods by it" }}
{{- end }}
{{- if and .Values.routes.clusterCIDRs (not $aws) }}
{{- fail "routes.clusterCIDRs is for AWS; DigitalOcean has no cloud routes" }}
{{- end }}
{{- $config := .Values.config }}
{{- if and $config.servicesOnly (or .Values.routes.clusterCIDRs .Values.useServiceAccountCredentials) }}
{{- fail "routes.clusterCIDRs and useServiceAccountCredentials do not go with config.servicesOnly, which leaves Nodes and routes to another controller" }}
{{- end }}
{{- if not (or $config.servicesOnly (include "mooring.hostNetwork" .)) }}
{{- fail "hostNetwork: false needs config.servicesOnly: the pod network waits for the Nodes that Mooring initializes" }}
{{- end }}
{{- if and (include "mooring.withoutMetadata" .) (not (and $config.clusterID ($config.aws).region ($config.aws).vpcID)) }}
{{- fail "without instanceMetadata, set config.clusterID, config.aws.region and config.aws.vpcID" }}
{{- end }}
{{- if and (include "mooring.classWebhook" .) (not (include "mooring.rollouts" .)) }}
{{- fail "classWebhook.enabled needs Kubernetes 1.30 or later, and the server that safeRollouts.enabled starts" }}
{{- end }}
{{- end }}

{{- define "mooring.env" -}}
{{- $secret := .Values.credentials.secretName }}
{{- if eq .Values.config.provider "digitalocean" }}
- name: DO_ACCESS_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ $secret | default "digitalocean" | quote }}, key: access-token}
{{- else if $secret }}
- name: AWS_ACCESS_KEY_ID
  valueFrom:
    secretKeyRef: {name: {{ quote $secret }}, key: access-key-id}
- name: AWS_SECRET_ACCESS_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote $secret }}, key: secret-access-key}
{{- end }}
{{- with .Values.credentials.roleARN }}
- name: AWS_ROLE_ARN
  value: {{ quote . }}
- name: AWS_WEB_IDENTITY_TOKEN_FILE
  value: /var/run/secrets/aws/token
{{- end }}
{{- /* The API server refuses a variable that is there twice. */}}
{{- if and (include "mooring.withoutMetadata" .) (not (contains "AWS_EC2_METADATA_DISABLED" (toJson .Values.extraEnv))) }}
- name: AWS_EC2_METADATA_DISABLED
  value: "true"
{{- end }}
{{- if .Values.apiServer.host }}
- name: KUBERNETES_SERVICE_HOST
  value: {{ quote .Values.apiServer.host }}
- name: KUBERNETES_SERVICE_PORT
  value: {{ quote .Values.apiServer.port }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "mooring.probe" -}}
httpGet:
  {{- if include "mooring.loopback" . }}
  host: 127.0.0.1
  {{- end }}
  port: https
  path: /healthz
  scheme: HTTPS
timeoutSeconds: 10
{{- end }}

{{- define "mooring.image" -}}
{{- $image := .Values.image }}
{{- if not $image.digest }}{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- else }}{{ $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}@{{ $image.digest }}
{{- end }}
{{- end }}

{{/*
How many replicas there are, and how many can run. A pod uses a host port, so a Node has
room for one. "nodes" is 0 if none fits yet, or if Helm cannot ask (`helm template`).
*/}}
{{- define "mooring.placement" -}}
{{- $nodes := 0 }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $fits := and (not .spec.unschedulable) (or (not $.Values.controlPlaneLabel) (hasKey $labels $.Values.controlPlaneLabel)) }}
{{- range $key, $value := $.Values.nodeSelector }}
{{- $fits = and $fits (hasKey $labels $key) (eq (get $labels $key) $value) }}
{{- end }}
{{- if $fits }}{{ $nodes = add1 $nodes }}{{ end }}
{{- end }}
{{- $replicas := ternary (min 2 (max 1 $nodes)) (int64 .Values.replicas) (kindIs "invalid" .Values.replicas) }}
{{- $running := min $replicas ($nodes | default $replicas) }}
{{- /* While no replica runs, no readiness gate opens. So where Nodes cannot be counted, ask for two. */}}
{{- $gates := or (include "mooring.rollouts" .) ((.Values.config.aws).loadBalancerController).replace }}
{{- if and $gates (eq (int $nodes) 0) (kindIs "invalid" .Values.replicas) }}
{{- $replicas = 2 }}
{{- /* There may be one control-plane Node. Counting on two would then block upgrades and drains. */}}
{{- $running = ternary 1 2 (not (empty .Values.controlPlaneLabel)) }}
{{- end }}
nodes: {{ $nodes }}
replicas: {{ $replicas }}
running: {{ $running }}
{{- /* One running pod at a time. Pending pods count as unavailable too. */}}
maxUnavailable: {{ sub $replicas $running | add1 }}
{{- end }}

{{/* The preStop sleep action and ValidatingAdmissionPolicy both need Kubernetes 1.30. */}}
{{- define "mooring.rollouts" -}}
{{ if and (dig "safeRollouts" "enabled" true .Values.AsMap) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{- define "mooring.admissionPolicies" -}}
{{ if and (dig "admissionPolicies" "enabled" true .Values.AsMap) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{/* Takes a name. It gives a binding, and the start of a policy for Mooring's own requests. */}}
{{- define "mooring.admissionPolicy" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "mooring.label" . | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ . }}
  labels:
    {{- include "mooring.label" . | nindent 4 }}
spec:
  matchConditions:
    - name: by-mooring
      expression: request.userInfo.username == "system:serviceaccount:kube-system:mooring"
{{- end }}

{{- define "mooring.webhookPort" -}}
{{ dig "safeRollouts" "port" 10268 .Values.AsMap }}
{{- end }}

{{/* Takes the path to call. */}}
{{- define "mooring.webhook" -}}
clientConfig:
  service: {namespace: kube-system, name: mooring-rollouts, path: {{ . }}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
# Pods can still be created while Mooring is down.
failurePolicy: Ignore
timeoutSeconds: 5
# A container that a later webhook adds needs the delay too.
reinvocationPolicy: IfNeeded
sideEffects: None
admissionReviewVersions: [v1]
{{- end }}
