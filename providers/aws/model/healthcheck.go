package model

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

// Where a health check goes.
const (
	TrafficPort         = "traffic-port"
	KubeProxyHealthPort = 10256
	KubeProxyHealthPath = "/healthz"
)

// SharedHealthCheck is one check for all Services with externalTrafficPolicy: Cluster.
type SharedHealthCheck struct {
	Enabled bool   `json:"enabled,omitempty" doc:"Check kube-proxy's health endpoint instead of the node port."`
	Port    int32  `json:"port,omitempty" doc:"Default: 10256."`
	Path    string `json:"path,omitempty" doc:"Default: /healthz."`
}

// CheckProtocol is a health check's protocol.
type CheckProtocol string

// The protocols of health checks.
const (
	CheckTCP   CheckProtocol = "TCP"
	CheckSSL   CheckProtocol = "SSL"
	CheckHTTP  CheckProtocol = "HTTP"
	CheckHTTPS CheckProtocol = "HTTPS"
)

// HealthCheck is that of a target group or a classic load balancer. Its times are in seconds.
type HealthCheck struct {
	Protocol CheckProtocol
	// Port is a number, or TrafficPort.
	Port, Path                            string
	Interval, Timeout, Healthy, Unhealthy int32
	// Codes are the answers that pass an NLB's HTTP check. Empty leaves them to AWS.
	Codes string
}

// fastestCheck has the shortest times that AWS allows.
var fastestCheck = HealthCheck{Protocol: CheckTCP, Port: TrafficPort, Interval: 5, Timeout: 4, Healthy: 2, Unhealthy: 2}

func (p CheckProtocol) hasPath() bool { return p == CheckHTTP || p == CheckHTTPS }

// Target is the check in the classic API's form.
func (c HealthCheck) Target() string { return fmt.Sprintf("%s:%s%s", c.Protocol, c.Port, c.Path) }

func (c HealthCheck) String() string {
	target := c.Target()
	if c.Codes != "" {
		target += " expecting " + c.Codes
	}
	return fmt.Sprintf("%s every %ds, timeout %ds, %d to pass, %d to fail",
		target, c.Interval, c.Timeout, c.Healthy, c.Unhealthy)
}

// withDefaults fills in what is not set.
func (c HealthCheck) withDefaults(defaults HealthCheck) HealthCheck {
	c.Protocol = cmp.Or(c.Protocol, defaults.Protocol)
	c.Port = cmp.Or(c.Port, defaults.Port)
	c.Path = cmp.Or(c.Path, defaults.Path, "/")
	c.Interval = cmp.Or(c.Interval, defaults.Interval)
	c.Timeout = cmp.Or(c.Timeout, min(defaults.Timeout, c.Interval-1))
	c.Healthy = cmp.Or(c.Healthy, defaults.Healthy)
	c.Unhealthy = cmp.Or(c.Unhealthy, defaults.Unhealthy)
	if !c.Protocol.hasPath() {
		c.Path = ""
		c.Codes = ""
	}
	return c
}

// toShared points the check at the cluster's shared health check.
func (c HealthCheck) toShared(shared SharedHealthCheck) HealthCheck {
	c.Protocol = CheckHTTP
	c.Port = portText(shared.Port)
	c.Path = shared.Path
	return c
}

// PortOn returns the Node's port that is checked.
func (c HealthCheck) PortOn(nodePort int32) int32 {
	if port, err := annotation.Int(1, MaxPort).Parse(c.Port); err == nil {
		return port
	}
	return nodePort
}

func portText(port int32) string { return strconv.Itoa(int(port)) }

// Neutral returns the check in the form that all clouds share.
func (c HealthCheck) Neutral() cloud.HealthCheck {
	return cloud.HealthCheck{
		Protocol:           string(c.Protocol),
		Port:               c.PortOn(0),
		Path:               c.Path,
		Interval:           time.Duration(c.Interval) * time.Second,
		Timeout:            time.Duration(c.Timeout) * time.Second,
		HealthyThreshold:   c.Healthy,
		UnhealthyThreshold: c.Unhealthy,
	}
}

func (b *builder) readCheck() {
	b.check = HealthCheck{
		Protocol:  read(b, keyCheckProtocol, cloud.Blocking),
		Port:      read(b, keyCheckPort, cloud.Blocking),
		Interval:  read(b, keyCheckInterval, cloud.Blocking),
		Timeout:   read(b, keyCheckTimeout, cloud.Blocking),
		Healthy:   read(b, keyCheckHealthy, cloud.Blocking),
		Unhealthy: read(b, keyCheckUnhealthy, cloud.Blocking),
	}
	if b.Kind == NLB {
		b.check.Codes = read(b, keyCheckCodes, cloud.Blocking)
	}
	if b.check.Port != TrafficPort && portName.MatchString(b.check.Port) {
		b.check.Port = b.resolveCheckPort(b.check.Port)
	}

	usesHTTP := b.check.Protocol.hasPath()
	if b.check.Protocol == "" {
		usesHTTP = b.localPort != 0 || b.sharedCheck.Enabled
	}
	b.check.Path = read(b, keyCheckPath, onlyIf(cloud.Blocking, usesHTTP))
}

// resolveCheckPort returns the port on the targets for the Service port of that name.
func (b *builder) resolveCheckPort(name string) string {
	var number int32
	i := slices.IndexFunc(b.spec.Ports, func(port cloud.Port) bool { return port.Name == name })
	if i >= 0 && b.Pods {
		number = b.spec.Ports[i].TargetPort
	} else if i >= 0 {
		number = b.spec.Ports[i].NodePort
	}
	if number == 0 {
		b.problemf(cloud.Blocking, cloud.InvalidSetting,
			"annotation %s is %q; allowed: a number, %s, or the name of a Service port "+
				"that has a node port, or for pods a numeric targetPort",
			keyCheckPort, name, TrafficPort)
	}
	return portText(number)
}

// ClassicCheck has the defaults and the order of precedence of cloud-provider-aws.
func (lb *LoadBalancer) ClassicCheck() (HealthCheck, []cloud.Problem) {
	firstNodePort := portText(lb.Listeners[0].NodePort)
	defaults := HealthCheck{Protocol: CheckTCP, Port: firstNodePort, Interval: 10, Timeout: 5, Healthy: 2, Unhealthy: 6}
	defaults = lb.quickened(defaults)
	switch {
	case lb.localPort != 0:
		defaults = lb.localDefaults()
		if lb.check.Port == TrafficPort {
			defaults.Port = firstNodePort
		}
	case lb.sharedCheck.Enabled:
		defaults = defaults.toShared(lb.sharedCheck)
	case lb.checkBySSL:
		defaults.Protocol = CheckSSL
	}

	// The classic API takes only a number.
	asked := lb.check
	if asked.Port == TrafficPort {
		asked.Port = ""
	}
	check := asked.withDefaults(defaults)

	problems := slices.Concat(lb.unusedPath(check), lb.blindCheck(check))
	if check.Timeout >= check.Interval || check.Timeout > 60 {
		problems = append(problems, cloud.Problemf(cloud.Blocking, cloud.InvalidSetting,
			`annotation %s is "%d"; allowed: 2 to 60, and less than the interval of %d`,
			keyCheckTimeout, check.Timeout, check.Interval))
	}
	return check, problems
}

// IsOwnClassicCheck reports whether the check is the one that Mooring would give a new load balancer.
func (lb *LoadBalancer) IsOwnClassicCheck(check HealthCheck) bool {
	asNew := *lb
	asNew.dialect = mooring{}
	own, _ := asNew.ClassicCheck()
	return check == own
}

// localDefaults is the check of a Local Service's health check node port.
func (lb *LoadBalancer) localDefaults() HealthCheck {
	check := lb.dialect.localCheck(lb.Kind)
	check.Protocol = CheckHTTP
	check.Port = portText(lb.localPort)
	check.Path = KubeProxyHealthPath
	// A Service that sets a longer timeout keeps an interval that fits it.
	if lb.check.Timeout >= check.Interval && lb.check.Interval == 0 {
		check.Interval = 10
	}
	return check
}

func (lb *LoadBalancer) defaultTargetCheck() HealthCheck {
	if lb.localPort != 0 {
		return lb.localDefaults()
	}
	if lb.Pods {
		// A rollout waits for each new pod to turn healthy.
		check := fastestCheck
		check.Interval = max(check.Interval, lb.check.Timeout)
		return check
	}
	slow := HealthCheck{Protocol: CheckTCP, Port: TrafficPort, Interval: 30, Timeout: 10, Healthy: 3, Unhealthy: 3}
	return lb.quickened(slow)
}

// quickened changes cloud-provider-aws's default check of Nodes into one that a dead Node fails within 20 s.
func (lb *LoadBalancer) quickened(check HealthCheck) HealthCheck {
	if lb.dialect.keepsSlowCheck() {
		return check
	}
	check.Unhealthy = 3
	// A Service that sets the interval keeps the longer timeout, and one that sets the timeout gets an interval to fit.
	if lb.check.Interval == 0 {
		check.Interval = max(fastestCheck.Interval, lb.check.Timeout+1)
		check.Timeout = fastestCheck.Timeout
	}
	return check
}

// TargetCheck returns the check of a listener's target group. found is its present check, if the group exists.
func (lb *LoadBalancer) TargetCheck(l Listener, found *HealthCheck) (HealthCheck, []cloud.Problem) {
	asked, problems := lb.askedTargetCheck()
	defaults := lb.defaultTargetCheck()
	if found != nil {
		asked.Codes = cmp.Or(asked.Codes, found.Codes)
		timeoutFits := found.Timeout <= cmp.Or(asked.Interval, defaults.Interval)
		if lb.Keep.HandEdits && asked.Timeout == 0 && timeoutFits {
			asked.Timeout = found.Timeout
		}
	}

	check, dialectProblems := lb.dialect.targetCheck(lb, l, found, asked.withDefaults(defaults))
	if check.Protocol == CheckTCP {
		check.Codes = ""
	} else if check.Codes == "" && found != nil && found.Protocol != CheckTCP {
		check.Codes = found.Codes
	}

	problems = slices.Concat(problems, dialectProblems, lb.unusedPath(check))
	// With the PROXY header no check of kube-proxy can use HTTP, and the dialect has said so.
	if len(dialectProblems) == 0 {
		problems = append(problems, lb.blindCheck(check)...)
	}
	if check.Timeout > check.Interval {
		problems = append(problems, cloud.Problemf(cloud.Blocking, cloud.InvalidSetting,
			`annotation %s is "%d"; allowed: 2 up to the interval of %d`,
			keyCheckTimeout, check.Timeout, check.Interval))
	}
	return check, problems
}

// askedTargetCheck is what the annotations set. On an NLB the cluster's shared health check outranks them.
func (lb *LoadBalancer) askedTargetCheck() (HealthCheck, []cloud.Problem) {
	if !lb.sharedCheck.Enabled || lb.localPort != 0 || lb.Pods {
		return lb.check, nil
	}
	var problems []cloud.Problem
	if lb.check.Protocol != "" || lb.check.Port != "" || lb.check.Path != "" {
		problems = append(problems, cloud.Problemf(cloud.Harmless, cloud.IgnoredSetting,
			"the cluster has a shared health check, so the annotations for its protocol, port and path "+
				"have no effect; remove them"))
	}
	return lb.check.toShared(lb.sharedCheck), problems
}

// proxyBreaks reports whether the check would always fail. An NLB sends the PROXY header with its health checks
// too, and kube-proxy answers that with status 400.
func (lb *LoadBalancer) proxyBreaks(l Listener, check HealthCheck) bool {
	port := check.PortOn(0)
	toKubeProxy := port != 0 && (port == lb.localPort || port == KubeProxyHealthPort)
	return l.SendsProxyHeader() && !lb.Pods && check.Protocol != CheckTCP && toKubeProxy
}

// CheckFault is cloud.PoolInfo.CheckFault for one of the load balancer's groups.
func (lb *LoadBalancer) CheckFault(group *TargetGroup) string {
	for _, listener := range lb.Listeners {
		port := cloud.Port{Port: listener.Port, NodePort: listener.NodePort}
		if group.Serves(port) && lb.proxyBreaks(listener, group.Check) {
			return "kube-proxy refuses the health check's PROXY header"
		}
	}
	return group.UDPCheckFault()
}

// UDPCheckFault is the part of CheckFault that the group alone shows.
func (g *TargetGroup) UDPCheckFault() string {
	if !CarriesTCP(g.Protocol) && g.Check.PortOn(0) == 0 {
		return "the health check uses TCP on a port that takes only UDP"
	}
	return ""
}

// blindCheck reports a check of a Local Service that a Node passes even if it has no pod. kube-proxy accepts
// connections to the health check node port on every Node, and only its HTTP answer tells them apart.
func (lb *LoadBalancer) blindCheck(check HealthCheck) []cloud.Problem {
	if lb.localPort == 0 {
		return nil
	}
	var cause anyKey
	switch port := check.PortOn(0); {
	case port == KubeProxyHealthPort:
		cause = keyCheckPort
	case port == lb.localPort && check.Protocol == CheckTCP:
		cause = keyCheckProtocol
	default:
		return nil
	}
	return []cloud.Problem{cloud.Problemf(cloud.Harmless, cloud.InvalidSetting,
		"every Node passes the health check %s, but with externalTrafficPolicy: Local a Node without a pod drops "+
			"its traffic; remove annotation %s", check.Target(), cause)}
}

func (lb *LoadBalancer) unusedPath(check HealthCheck) []cloud.Problem {
	if lb.check.Path == "" || check.Path != "" {
		return nil
	}
	return []cloud.Problem{cloud.Problemf(cloud.Harmless, cloud.IgnoredSetting,
		"annotation %s has no effect on a %s check; set %s to HTTP or HTTPS",
		keyCheckPath, check.Protocol, keyCheckProtocol)}
}
