{{- include "mooring.validate" . -}}
{{- $placement := include "mooring.placement" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mooring
  namespace: kube-system
  labels:
    {{- include "mooring.label" . | nindent 4 }}
spec:
  # At most one replica runs on a Node. Use 2 if two Nodes fit, and otherwise 1.
  replicas: {{ $placement.replicas }}
  # A pod that crashes just after its start must not count as available.
  minReadySeconds: 5
  strategy:
    {{- if eq (int $placement.nodes) 1 }}
    # There is room for one pod, so the old one must go first.
    type: Recreate
    {{- else if and (eq (int $placement.replicas) 1) (gt (int $placement.nodes) 1) }}
    # The old pod stays until the new one is Ready on another Node.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    # If two Nodes fit, maxUnavailable can be 1. Then a bad upgrade leaves the other pod running.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $placement.maxUnavailable }}}
    {{- end }}
  selector:
    matchLabels:
      {{- include "mooring.label" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "mooring.label" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: mooring
      priorityClassName: system-cluster-critical
      {{- if include "mooring.hostNetwork" . }}
      # The pod network and cluster DNS wait for the Nodes that Mooring initializes.
      hostNetwork: true
      {{- end }}
      dnsPolicy: Default
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        {{- if not .Values.config.servicesOnly }}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        {{- end }}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- with .Values.extraTolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with .Values.controlPlaneLabel }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: {{ quote . }}, operator: Exists}
        {{- end }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "mooring.label" . | nindent 18 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mooring
          image: {{ include "mooring.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --cloud-provider=external
            - --cloud-config=/etc/mooring/config.yaml
            - --leader-elect=true
            - --bind-address={{ if include "mooring.loopback" . }}127.0.0.1{{ else }}0.0.0.0{{ end }}
            - --secure-port={{ .Values.port }}
            - --configure-cloud-routes={{ not (empty .Values.routes.clusterCIDRs) }}
            {{- with .Values.routes.clusterCIDRs }}
            - --cluster-cidr={{ join "," . }}
            {{- end }}
            {{- if include "mooring.rollouts" . }}
            - --rollout-webhook-address=:{{ include "mooring.webhookPort" . }}
            {{- end }}
            {{- if .Values.useServiceAccountCredentials }}
            - --use-service-account-credentials=true
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "mooring.env" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
            {{- if include "mooring.rollouts" . }}
            - {name: webhook, containerPort: {{ include "mooring.webhookPort" . }}}
            {{- end }}
          # /healthz answers only after the start-up checks have passed.
          startupProbe:
            {{- include "mooring.probe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            {{- include "mooring.probe" . | nindent 12 }}
            failureThreshold: 6
          readinessProbe:
            {{- include "mooring.probe" . | nindent 12 }}
          # Shows why the controller refused to start in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/mooring, readOnly: true}
            {{- if .Values.credentials.roleARN }}
            - {name: aws-token, mountPath: /var/run/secrets/aws, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: mooring-config}
        {{- if .Values.credentials.roleARN }}
        # The pod identity webhook would add this, but cannot run before Mooring has.
        - name: aws-token
          projected:
            sources:
              - serviceAccountToken: {audience: sts.amazonaws.com, expirationSeconds: 3600, path: token}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
