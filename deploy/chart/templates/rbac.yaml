apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring
  namespace: kube-system
  labels:
    {{- include "mooring.label" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring
  labels:
    {{- include "mooring.label" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch{{ if not .Values.config.servicesOnly }}, delete{{ end }}]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [{{ if not .Values.config.servicesOnly }}nodes/status, {{ end }}services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Pods and EndpointSlices are watched only once a Service needs them.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # This tells a workload that is scaled to zero from a selector that matches nothing.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list]
  {{- if ((.Values.config.aws).loadBalancerController).replace }}
  # This is for taking over from the AWS Load Balancer Controller.
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings]
    verbs: [list, patch, delete]
  {{- end }}
  # This namespace's UID tells apart two clusters that were given one ID.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # These two check who is asking for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring
  labels:
    {{- include "mooring.label" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring}
{{ include "mooring.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring
  namespace: kube-system
  labels:
    {{- include "mooring.label" . | nindent 4 }}
# RBAC cannot limit create to a name.
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [mooring]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ if .Values.config.servicesOnly }}mooring{{ else }}cloud-controller-manager{{ end }}]
    # With watch, a standby sees at once that the leader has stopped.
    verbs: [get, watch, update]
  # When servicesOnly is switched, a new replica waits until no old one holds its lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ if .Values.config.servicesOnly }}cloud-controller-manager{{ else }}mooring{{ end }}]
    verbs: [get]
  {{- if .Values.useServiceAccountCredentials }}
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [node-controller, route-controller]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [node-controller, route-controller]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring
  namespace: kube-system
  labels:
    {{- include "mooring.label" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring}
{{ include "mooring.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-authentication-reader
  namespace: kube-system
  labels:
    {{- include "mooring.label" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
{{ include "mooring.subjects" . }}
