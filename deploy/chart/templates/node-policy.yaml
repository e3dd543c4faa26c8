{{- if and .Values.config.servicesOnly (include "mooring.admissionPolicies" .) -}}
# With servicesOnly, the Nodes are another controller's. RBAC cannot limit a patch to some keys.
{{- include "mooring.admissionPolicy" "mooring-nodes" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  variables:
    {{- range $field := list "labels" "annotations" }}
    - name: {{ $field }}Before
      expression: oldObject.metadata.?{{ $field }}.orValue({})
    - name: {{ $field }}After
      expression: object.metadata.?{{ $field }}.orValue({})
    - name: {{ $field }}Changed
      expression: |
        variables.{{ $field }}Before.filter(key, !(key in variables.{{ $field }}After)) +
        variables.{{ $field }}After.filter(key, variables.{{ $field }}Before[?key] != variables.{{ $field }}After[?key])
    {{- end }}
  validations:
    - message: Mooring may change only its own labels and annotations on a Node.
      expression: |
        object.spec == oldObject.spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences &&
        (variables.labelsChanged + variables.annotationsChanged).all(key,
          key.startsWith("mooring.dev/") || key.startsWith("network.mooring.dev/") ||
          key == "delay-deletion.cluster-autoscaler.kubernetes.io/mooring")
{{- end }}
