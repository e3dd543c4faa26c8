# Generated from deploy/chart by 'make generate'.
# Set the image and the config in a copy: see docs/guides/install.md.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mooring
---
# Not "mooring": the controller pins the cluster's identity under that name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mooring-config
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mooring
data:
  config.yaml: |
    provider: digitalocean
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring
  labels:
    app.kubernetes.io/name: mooring
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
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
kind: ClusterRole
metadata:
  name: mooring-rollouts
  labels:
    app.kubernetes.io/name: mooring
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
  name: mooring
  labels:
    app.kubernetes.io/name: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring}
subjects:
  - kind: ServiceAccount
    name: mooring
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-rollouts
  labels:
    app.kubernetes.io/name: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-rollouts}
subjects:
  - kind: ServiceAccount
    name: mooring
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mooring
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
    resourceNames: [cloud-controller-manager]
    # With watch, a standby sees at once that the leader has stopped.
    verbs: [get, watch, update]
  # When servicesOnly is switched, a new replica waits until no old one holds its lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [mooring]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mooring}
subjects:
  - kind: ServiceAccount
    name: mooring
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mooring-authentication-reader
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mooring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - kind: ServiceAccount
    name: mooring
    namespace: kube-system
---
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
    app.kubernetes.io/name: mooring
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mooring
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mooring
spec:
  # At most one replica runs on a Node. Use 2 if two Nodes fit, and otherwise 1.
  replicas: 2
  # A pod that crashes just after its start must not count as available.
  minReadySeconds: 5
  strategy:
    # If two Nodes fit, maxUnavailable can be 1. Then a bad upgrade leaves the other pod running.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 2}
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooring
      annotations:
        checksum/config: "de7c40b35439d50194df481a981b5b2f709e8505b0f78d52e579e75d382f8298"
    spec:
      serviceAccountName: mooring
      priorityClassName: system-cluster-critical
      # The pod network and cluster DNS wait for the Nodes that Mooring initializes.
      hostNetwork: true
      dnsPolicy: Default
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: "node-role.kubernetes.io/control-plane", operator: Exists}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: mooring
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mooring
          image: "mooring:v0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - --cloud-provider=external
            - --cloud-config=/etc/mooring/config.yaml
            - --leader-elect=true
            - --bind-address=127.0.0.1
            - --secure-port=10258
            - --configure-cloud-routes=false
            - --rollout-webhook-address=:10268
          env:
            - name: DO_ACCESS_TOKEN
              valueFrom:
                secretKeyRef: {name: "digitalocean", key: access-token}
          ports:
            - {name: https, containerPort: 10258}
            - {name: webhook, containerPort: 10268}
          # /healthz answers only after the start-up checks have passed.
          startupProbe:
            httpGet:
              host: 127.0.0.1
              port: https
              path: /healthz
              scheme: HTTPS
            timeoutSeconds: 10
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: https
              path: /healthz
              scheme: HTTPS
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: https
              path: /healthz
              scheme: HTTPS
            timeoutSeconds: 10
          # Shows why the controller refused to start in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/mooring, readOnly: true}
      volumes:
        - name: config
          configMap: {name: mooring-config}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mooring-rollouts
  labels:
    app.kubernetes.io/name: mooring
# Each replica adds its own certificate to caBundle.
webhooks:
  - name: pods.mooring.dev
    namespaceSelector:
      matchLabels: {mooring.dev/safe-rollouts: "true"}
    clientConfig:
      service: {namespace: kube-system, name: mooring-rollouts, path: /pods}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    # Pods can still be created while Mooring is down.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # A container that a later webhook adds needs the delay too.
    reinvocationPolicy: IfNeeded
    sideEffects: None
    admissionReviewVersions: [v1]
  # These two hold a leaving Node: see docs/reference/node-holds.md.
  - name: evictions.mooring.dev
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    clientConfig:
      service: {namespace: kube-system, name: mooring-rollouts, path: /evictions}
    # Every hold ends when Mooring is down.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # It records the hold on the Node.
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
  - name: nodes.mooring.dev
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [DELETE]}
    matchConditions:
      - name: chosen-by-karpenter
        expression: oldObject.spec.?taints.orValue([]).exists(taint, taint.key == "karpenter.sh/disrupted")
    clientConfig:
      service: {namespace: kube-system, name: mooring-rollouts, path: /nodes}
    # Every hold ends when Mooring is down.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # It records the hold on the Node.
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
---
# kubectl prints what Mooring would refuse or ignore: see docs/guides/check-manifests.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: mooring-services
  labels:
    app.kubernetes.io/name: mooring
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-services
  labels:
    app.kubernetes.io/name: mooring
spec:
  matchConditions:
    - name: by-mooring
      expression: request.userInfo.username == "system:serviceaccount:kube-system:mooring"
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [UPDATE]}
  validations:
    - message: Mooring may not change the spec of a Service.
      expression: object.spec == oldObject.spec
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-pods
  labels:
    app.kubernetes.io/name: mooring
spec:
  matchConditions:
    - name: by-mooring
      expression: request.userInfo.username == "system:serviceaccount:kube-system:mooring"
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  variables:
    - {name: before, expression: dyn(oldObject.status)}
    - {name: after, expression: dyn(object.status)}
    - name: beforeWithoutGates
      expression: |
        variables.before.?conditions.orValue([]).filter(c,
          c.type != "mooring.dev/load-balancer-ready" && !c.type.startsWith("target-health.elbv2.k8s.aws/"))
    - name: afterWithoutGates
      expression: |
        variables.after.?conditions.orValue([]).filter(c,
          c.type != "mooring.dev/load-balancer-ready" && !c.type.startsWith("target-health.elbv2.k8s.aws/"))
  validations:
    - message: Mooring may change only the readiness gates in a pod's status.
      expression: |
        variables.before.all(key, key == "conditions" || key in variables.after) &&
        variables.after.all(key, key == "conditions" ||
          key in variables.before && variables.after[key] == variables.before[key]) &&
        variables.beforeWithoutGates.all(c, c in variables.afterWithoutGates) &&
        variables.afterWithoutGates.all(c, c in variables.beforeWithoutGates)
    # A write to the status can change these too, and labels put a pod behind a Service.
    - message: Mooring may not change the metadata of a pod.
      expression: |
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-endpointslices
  labels:
    app.kubernetes.io/name: mooring
spec:
  matchConditions:
    - name: by-mooring
      expression: request.userInfo.username == "system:serviceaccount:kube-system:mooring"
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        resources: [endpointslices]
        operations: [CREATE, UPDATE, DELETE]
  variables:
    - name: labels
      expression: '[dyn(object), dyn(oldObject)].filter(o, o != null).map(o, o.metadata.?labels.orValue({}))'
  validations:
    - message: Mooring may write only its own EndpointSlices.
      expression: |
        variables.labels.all(l, l[?"endpointslice.kubernetes.io/managed-by"].orValue("") == "mooring.dev")
    - message: Mooring may not give its webhook other endpoints.
      expression: |
        request.namespace != "kube-system" ||
        variables.labels.all(l, l[?"kubernetes.io/service-name"].orValue("") != "mooring-rollouts")
---
# RBAC cannot limit a patch to one field. Without this, Mooring's token could aim the
# webhook at every object in the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-rollouts
  labels:
    app.kubernetes.io/name: mooring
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
          new.?rules == old.?rules &&
          new.?namespaceSelector == old.?namespaceSelector &&
          new.?objectSelector == old.?objectSelector &&
          new.?matchConditions == old.?matchConditions &&
          new.?failurePolicy == old.?failurePolicy &&
          new.?timeoutSeconds == old.?timeoutSeconds &&
          new.clientConfig.?service == old.clientConfig.?service &&
          new.clientConfig.?url == old.clientConfig.?url &&
          new.name == old.name))
---
# RBAC cannot limit a write to some fields. Without these policies, Mooring's token could
# send any Service's traffic elsewhere, that of its own webhook included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-services
  labels:
    app.kubernetes.io/name: mooring
spec:
  policyName: mooring-services
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-pods
  labels:
    app.kubernetes.io/name: mooring
spec:
  policyName: mooring-pods
  validationActions: [Deny]
---
# Mooring may write EndpointSlices only if a network has "publish: true".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-endpointslices
  labels:
    app.kubernetes.io/name: mooring
spec:
  policyName: mooring-endpointslices
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-rollouts
  labels:
    app.kubernetes.io/name: mooring
spec:
  policyName: mooring-rollouts
  validationActions: [Deny]
