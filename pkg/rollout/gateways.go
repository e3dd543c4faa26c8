package rollout

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
)

// gatewayHook is a preStop hook that Mooring knows from the gateway's source.
type gatewayHook struct {
	name string
	// serves is how long the gateway surely accepts connections, and ready how long its
	// readiness probe surely passes.
	serves, ready time.Duration
	// fix says how to make it serve for long enough. readyFix keeps it Ready as well.
	fix, readyFix string
	// awaitedAt is the path at which another container's hook waits for this one to end.
	awaitedAt string
}

// readGateway recognises a gateway's command. Its fixes are for a delay of that many seconds.
func readGateway(command []string, container *corev1.Container, seconds int64) (gatewayHook, bool) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)

	name, args := program(command)
	switch {
	case name == "wait-shutdown":
		return readIngressNginx(flags, slices.Concat(container.Command, container.Args), seconds)
	case name == "envoy-gateway" && startsWith(args, "envoy", "shutdown"):
		return readEnvoyGateway(flags, args, seconds)
	case name == "contour" && startsWith(args, "envoy", "shutdown"):
		return readContour(flags, args, seconds)
	case name == "kong" && startsWith(args, "quit"):
		return readKong(flags, args, seconds)
	}
	return gatewayHook{}, false
}

// The hook sends SIGTERM to the controller. That fails its health check at once, and stops
// nginx after the time in its own flag.
func readIngressNginx(flags *pflag.FlagSet, args []string, seconds int64) (gatewayHook, bool) {
	grace := flags.Int32("shutdown-grace-period", 0, "")
	err := flags.Parse(args)
	return gatewayHook{
		name:   "ingress-nginx",
		serves: time.Duration(*grace) * time.Second,
		fix: fmt.Sprintf("Give the controller --shutdown-grace-period=%d "+
			"(in Helm, under controller.extraArgs).", seconds),
		readyFix: fmt.Sprintf(`Set the hook's command to [sh, -c, "sleep %d; /wait-shutdown"] `+
			"(in Helm, under controller.lifecycle). --shutdown-grace-period does not keep it Ready.", seconds),
	}, err == nil
}

// The hook ends once the minimum has passed and no connection is open, or at the timeout.
func readEnvoyGateway(flags *pflag.FlagSet, args []string, seconds int64) (gatewayHook, bool) {
	const defaultTimeout = time.Minute
	minimum := flags.Duration("min-drain-duration", 10*time.Second, "")
	timeout := flags.Duration("drain-timeout", defaultTimeout, "")
	healthy := flags.Duration("health-check-failure-delay", 0, "")
	err := flags.Parse(args)
	serves := min(*minimum, *timeout)
	// Open connections keep the time that they have by default.
	values := fmt.Sprintf("minDrainDuration: %ds, drainTimeout: %ds", seconds, seconds+int64(defaultTimeout.Seconds()))
	return gatewayHook{
		name:   "Envoy Gateway",
		serves: serves,
		ready:  min(serves, *healthy),
		fix:    fmt.Sprintf("In the EnvoyProxy, set spec.shutdown to {%s}.", values),
		readyFix: fmt.Sprintf("In the EnvoyProxy, set spec.shutdown to {%s, healthCheckFailureDelay: %ds}. "+
			"The last needs Envoy Gateway 1.9.", values, seconds),
		awaitedAt: "/shutdown/ready",
	}, err == nil
}

// The hook waits, fails Envoy's health check, waits again, and ends once no connection is open.
func readContour(flags *pflag.FlagSet, args []string, seconds int64) (gatewayHook, bool) {
	drain := flags.Duration("drain-delay", 0, "")
	check := flags.Duration("check-delay", 0, "")
	err := flags.Parse(args)
	fix := fmt.Sprintf("Add --drain-delay=%ds to the hook `contour envoy shutdown`.", seconds)
	return gatewayHook{
		name: "Contour", serves: *drain + *check, ready: *drain, fix: fix, readyFix: fix, awaitedAt: "/shutdown",
	}, err == nil
}

// The hook waits, and then tells nginx to quit.
func readKong(flags *pflag.FlagSet, args []string, seconds int64) (gatewayHook, bool) {
	wait := flags.Int32P("wait", "w", 0, "")
	err := flags.Parse(args)
	serves := time.Duration(*wait) * time.Second
	fix := fmt.Sprintf("Set the hook's command to [kong, quit, --wait=%d] (in Helm, under lifecycle).", seconds)
	return gatewayHook{name: "Kong", serves: serves, ready: serves, fix: fix, readyFix: fix}, err == nil
}

// istioProxy is the container that Istio's injector writes.
const istioProxy = "istio-proxy"

// isIstioDrain recognises the hook of Istio's native sidecar. It asks clients to close their
// connections, but the proxy accepts new ones until the other containers have stopped.
func isIstioDrain(hook *corev1.LifecycleHandler) bool {
	if hook == nil || hook.Exec == nil {
		return false
	}
	name, args := program(hook.Exec.Command)
	return name == "pilot-agent" && startsWith(args, "request") && args[len(args)-1] == "drain"
}

// awaitsIstio reports whether Istio's injector has yet to merge its template into the container.
// A sleep beside the template's hook would make the pod invalid. The webhook is called again after it.
func awaitsIstio(container *corev1.Container) bool {
	return container.Name == istioProxy && container.Image == "auto"
}

func startsWith(args []string, words ...string) bool {
	return len(args) >= len(words) && slices.Equal(args[:len(words)], words)
}
