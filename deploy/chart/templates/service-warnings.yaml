{{- if and (include "mooring.rollouts" .) (dig "serviceWarnings" "enabled" true .Values.AsMap) -}}
# kubectl prints what Mooring would refuse or ignore: see docs/guides/check-manifests.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: mooring-services
  labels:
    {{- include "mooring.label" . | nindent 4 }}
# Each replica adds its own certificate to caBundle.
webhooks:
  - name: warnings.services.mooring.dev
    clientConfig:
      service: {namespace: kube-system, name: mooring-rollouts, path: /services/warn}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: load-balancer
        expression: object.spec.?type.orValue("") == "LoadBalancer"
      - name: edited
        expression: >-
          oldObject == null || object.spec != oldObject.spec ||
          object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
      - name: not-by-mooring
        expression: request.userInfo.username != "system:serviceaccount:kube-system:mooring"
    # It refuses nothing, and a Service is taken as it is while Mooring is down.
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
