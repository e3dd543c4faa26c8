package model

import (
	"regexp"
	"strings"

	"mooring.dev/mooring/cloud/annotation"
)

// AnnotationPrefix starts every key.
const AnnotationPrefix = "service.beta.kubernetes.io/aws-load-balancer-"

const (
	onNLB     = "NLB"
	onClassic = "classic"
)

// Annotations declares the keys that Mooring reads.
var Annotations = annotation.NewTable(AnnotationPrefix)

// portName is declared before the keys, since the manual lists those in the order in which Go initialises them.
var portName = regexp.MustCompile(`^[a-z0-9-]*[a-z][a-z0-9-]*$`)

func declare[T any](name string, typ annotation.Type[T], fallback, appliesTo, help string) annotation.Key[T] {
	return annotation.Declare(Annotations, typ,
		annotation.Doc{Name: name, Default: fallback, AppliesTo: appliesTo, Help: help})
}

// The keys. Those that other packages name in messages are exported.
var (
	KeyType = declare("type",
		exactly("nlb", "classic", "clb", "elb", "external", "nlb-ip"),
		"`aws.defaultLoadBalancer`", "",
		"The kind of load balancer; `clb` and `elb` mean `classic`. `external` and `nlb-ip` are the AWS Load "+
			"Balancer Controller's: see `aws.loadBalancerController.replace`. A live load balancer keeps its kind.")
	KeyName = declare("name",
		matching("up to 32 letters, digits and inner hyphens", `[A-Za-z0-9]([A-Za-z0-9-]{0,30}[A-Za-z0-9])?`),
		"from the Service's UID", "",
		"The name of a new load balancer.")
	keyInternal = declare("internal", annotation.Text("true or false"), "false", "",
		"Any value but `false` makes a new load balancer internal.")
	KeySubnets = declare("subnets", annotation.List(annotation.Text("a subnet ID or Name tag")), "found by tag", "",
		"Its subnets, one a zone.")
	KeyEIPs = declare("eip-allocations", annotation.List(ec2ID("eipalloc")), "none", onNLB,
		"Elastic IPs of a public load balancer, one for each subnet: in the order of `subnets`, or else of the "+
			"zones' names.")
	KeyPrivateIPs = declare("private-ipv4-addresses", annotation.List(ipv4()), "none", onNLB,
		"Addresses of an internal load balancer, one in each subnet.")
	KeyGroups = declare("security-groups", annotation.List(groupIDOrName()), "a group of its own", "",
		"Security groups to use instead of its own. Their rules are left alone, so it cannot be combined with "+
			"source ranges.")
	KeyExtraGroups = declare("extra-security-groups", annotation.List(ec2ID("sg")), "none", "",
		"Security groups to add.")
	keyTags = declare("additional-resource-tags", annotation.Map(), "none", "",
		"Tags for the load balancer and its parts. Ownership tags cannot be set.")
	keyNodeLabels = declare("target-node-labels", annotation.Map(), "all Nodes", "",
		"Labels that a target Node must have. A bare key asks only that the label is there.")
	keyProxy = declare("proxy-protocol", exactly("*"), "off", "",
		"Send a PROXY header on every port: version 1 from classic, version 2 from an NLB.")
	KeyTargetAttributes = declare("target-group-attributes", attributesOf(targetGroupAttributes), "AWS's", onNLB,
		"Attributes of every target group. One that is removed stays as it is, but for the PROXY protocol and "+
			"client IP preservation.")
	keyCrossZone = declare("cross-zone-load-balancing-enabled", annotation.Bool(),
		"true with `Local` or session affinity, else false", "",
		"Spread traffic over the targets of all zones.")
	keyAccessLog = declare("access-log-enabled", annotation.Bool(), "false", "",
		"Write access logs to S3.")
	keyLogBucket = declare("access-log-s3-bucket-name", annotation.Text("a bucket name"), "none", "",
		"Where access logs go.")
	keyLogPrefix = declare("access-log-s3-bucket-prefix", annotation.Text("text"), "none", "",
		"The access logs' prefix in the bucket.")
	keyLogInterval = declare("access-log-emit-interval", logInterval(), "60", onClassic,
		"Minutes between access logs.")
	keyDraining = declare("connection-draining-enabled", annotation.Bool(),
		"true, but as found after a takeover", onClassic,
		"Let connections to a removed target finish.")
	keyDrainTimeout = declare("connection-draining-timeout", annotation.Int(1, 3600), "300", onClassic,
		"Seconds for which they may.")
	keyIdleTimeout = declare("connection-idle-timeout", annotation.Int(1, 4000), "60", onClassic,
		"Seconds after which an idle connection is closed.")

	KeyCertificate = declare("ssl-cert",
		annotation.List(matching("an ACM or IAM certificate's ARN", `arn:[^\s,]+`)),
		"none", "",
		"End TLS on the load balancer. The first certificate is the default. An NLB chooses among further ones by "+
			"SNI.")
	keyTLSPorts = declare("ssl-ports",
		annotation.List(annotation.Text("a Service port's number or name, or *")),
		"all TCP ports", "",
		"The ports that use the certificate.")
	keyTLSPolicy = declare("ssl-negotiation-policy",
		matching("the name of an AWS security policy", `[A-Za-z0-9._-]+`),
		"AWS's", "",
		"The TLS policy. Removing the annotation leaves the last one in place.")
	keyBackendProtocol = declare("backend-protocol",
		annotation.Enum(BackendTCP, BackendTLS, BackendHTTP, BackendHTTPS, backendUDP),
		"tcp", "",
		"What the Service speaks. On an NLB only `ssl` has an effect: TLS listeners then use TLS to the Nodes.")

	keyCheckProtocol = declare("healthcheck-protocol",
		annotation.Enum(CheckTCP, CheckHTTP, CheckHTTPS, CheckSSL),
		"see Health checks", "",
		"The health check's protocol. SSL is for classic only.")
	keyCheckPort = declare("healthcheck-port", checkPort(), "see Health checks", "",
		"The port on the Node or pod that is checked.")
	keyCheckPath = declare("healthcheck-path", matching("a path that starts with /", `/\S*`), "see Health checks", "",
		"The path of an HTTP or HTTPS check.")
	keyCheckInterval = declare("healthcheck-interval", annotation.Int(5, 300), "see Health checks", "",
		"Seconds between checks.")
	keyCheckTimeout = declare("healthcheck-timeout", annotation.Int(2, 120), "see Health checks", "",
		"Seconds after which a check has failed.")
	keyCheckHealthy = declare("healthcheck-healthy-threshold", annotation.Int(2, 10), "see Health checks", "",
		"Passes in a row that make a target healthy.")
	keyCheckUnhealthy = declare("healthcheck-unhealthy-threshold", annotation.Int(2, 10), "see Health checks", "",
		"Failures in a row that make it unhealthy.")
)

// BackendProtocol is what a Service's pods speak.
type BackendProtocol string

// The backend protocols. On AWS, udp means the same as tcp.
const (
	backendUDP   BackendProtocol = "udp"
	BackendTCP   BackendProtocol = "tcp"
	BackendTLS   BackendProtocol = "ssl"
	BackendHTTP  BackendProtocol = "http"
	BackendHTTPS BackendProtocol = "https"
)

// The target group attributes that a Service may set.
const (
	AttributeClientIP = "preserve_client_ip.enabled"
	AttributeProxy    = "proxy_protocol_v2.enabled"
)

// newReader drops empty values, which charts render for what is not set.
func newReader(annotations map[string]string) *annotation.Reader {
	set := map[string]string{}
	for key, value := range annotations {
		if strings.HasPrefix(key, AnnotationPrefix) && strings.TrimSpace(value) != "" {
			set[key] = value
		}
	}
	return annotation.NewReader(set)
}

// anyKey is an annotation of any type.
type anyKey interface {
	String() string
	Raw(*annotation.Reader) (string, bool)
}

// present returns those of the keys that the Service has.
func present(reader *annotation.Reader, keys ...anyKey) []anyKey {
	var found []anyKey
	for _, key := range keys {
		if _, has := key.Raw(reader); has {
			found = append(found, key)
		}
	}
	return found
}

var (
	classicOnlyKeys = []anyKey{keyLogInterval, keyDraining, keyDrainTimeout, keyIdleTimeout}
	nlbOnlyKeys     = []anyKey{KeyEIPs, KeyPrivateIPs, KeyTargetAttributes}
)
