{{/* Takes the path to call. */}}
{{- define "mooring.holdWebhook" -}}
clientConfig:
  service: {namespace: kube-system, name: mooring-rollouts, path: {{ . }}}
# Every hold ends when Mooring is down.
failurePolicy: Ignore
timeoutSeconds: 5
# It records the hold on the Node.
sideEffects: NoneOnDryRun
admissionReviewVersions: [v1]
{{- end }}
{{- if include "mooring.rollouts" . -}}
# Safe rollouts: see docs/guides/rollouts.md.
apiVersion: v1
kind: Service
metadata:
  name: mooring-rollouts
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: mooring
spec:
  selector:
    {{- include "mooring.label" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mooring-rollouts
  labels:
    {{- include "mooring.label" . | nindent 4 }}
# Each replica adds its own certificate to caBundle.
webhooks:
  - name: pods.mooring.dev
    namespaceSelector:
      matchLabels: {mooring.dev/safe-rollouts: "true"}
    {{- include "mooring.webhook" "/pods" | nindent 4 }}
  # These two hold a leaving Node: see docs/reference/node-holds.md.
  - name: evictions.mooring.dev
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    {{- include "mooring.holdWebhook" "/evictions" | nindent 4 }}
  - name: nodes.mooring.dev
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [DELETE]}
    matchConditions:
      - name: chosen-by-karpenter
        expression: oldObject.spec.?taints.orValue([]).exists(taint, taint.key == "karpenter.sh/disrupted")
    {{- include "mooring.holdWebhook" "/nodes" | nindent 4 }}
  {{- if include "mooring.classWebhook" . }}
  - name: services.mooring.dev
    clientConfig:
      service: {namespace: kube-system, name: mooring-rollouts, path: /services/class}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
    # Nothing else depends on Mooring: not other Services, nor edits of a load balancer that exists.
    matchConditions:
      - name: load-balancer-without-a-class
        expression: object.spec.?type.orValue("") == "LoadBalancer" && !has(object.spec.loadBalancerClass)
      - name: not-one-already
        expression: oldObject == null || oldObject.spec.type != "LoadBalancer" || has(oldObject.spec.loadBalancerClass)
    # A class cannot be added later, and without one the Service might get a public load balancer.
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1]
  {{- end }}
  {{- if ((.Values.config.aws).loadBalancerController).replace }}
  # The AWS Load Balancer Controller's label asks for the readiness gate alone.
  - name: gate.pods.mooring.dev
    namespaceSelector:
      matchLabels: {elbv2.k8s.aws/pod-readiness-gate-inject: enabled}
    {{- include "mooring.webhook" "/pods/gate" | nindent 4 }}
  # Its other label asks for QUIC server IDs alone.
  - name: quic.pods.mooring.dev
    namespaceSelector:
      matchLabels: {elbv2.k8s.aws/quic-server-id-inject: enabled}
    {{- include "mooring.webhook" "/pods/quic" | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-rollouts
  labels:
    {{- include "mooring.label" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [mooring-rollouts]
    verbs: [get, list, watch, patch]
  # This stays without serviceWarnings, so that turning those on needs no restart.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [mooring-services]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-rollouts
  labels:
    {{- include "mooring.label" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-rollouts}
{{ include "mooring.subjects" . }}
---
# RBAC cannot limit a patch to one field. Without this, Mooring's token could aim the
# webhook at every object in the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-rollouts
  labels:
    {{- include "mooring.label" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        resourceNames: [mooring-rollouts, mooring-services]
        operations: [UPDATE]
  matchConditions:
    - name: by-mooring
      expression: request.userInfo.username == "system:serviceaccount:kube-system:mooring"
  validations:
    - message: Mooring may change only the caBundle of its webhook.
      expression: |
        object.webhooks.size() == oldObject.webhooks.size() &&
        object.webhooks.all(new, oldObject.webhooks.exists(old,
          {{- range list "rules" "namespaceSelector" "objectSelector" "matchConditions" "failurePolicy" "timeoutSeconds" }}
          new.?{{ . }} == old.?{{ . }} &&
          {{- end }}
          new.clientConfig.?service == old.clientConfig.?service &&
          new.clientConfig.?url == old.clientConfig.?url &&
          new.name == old.name))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-rollouts
  labels:
    {{- include "mooring.label" . | nindent 4 }}
spec:
  policyName: mooring-rollouts
  validationActions: [Deny]
{{- end }}
