package api

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"

	"mooring.dev/mooring/cloud"
)

// The error codes on which a caller acts.
const (
	CodeDuplicateGroup  = "InvalidGroup.Duplicate"
	CodeDuplicateRule   = "InvalidPermission.Duplicate"
	CodeDuplicateRoute  = "RouteAlreadyExists"
	CodeDuplicatePolicy = "DuplicatePolicyName"
	CodeNoSuchRule      = "InvalidPermission.NotFound"
	CodeDryRunPassed    = "DryRunOperation"
	CodeBadTarget       = "InvalidTarget"
	CodeBadInstance     = "InvalidInstance"
)

// forbiddenCodes mean that the credentials are good but lack the permission.
var forbiddenCodes = []string{"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}

// kindsByCode holds the codes whose kind does not show in their spelling.
var kindsByCode = map[cloud.ErrorKind][]string{
	cloud.Denied: append([]string{
		"AuthFailure", "ExpiredToken", "ExpiredTokenException", "RequestExpired", "InvalidClientTokenId",
		"UnrecognizedClientException", "SignatureDoesNotMatch", "InvalidSignatureException", "IncompleteSignature",
		"MissingAuthenticationToken", "OptInRequired", "Blocked",
	}, forbiddenCodes...),
	cloud.NotFound:  {"ResourceNotFoundException", "NoSuchEntity"},
	cloud.Throttled: {"DependencyThrottle"},
	cloud.InUse:     {"DependencyViolation", "ResourceInUse", "VolumeInUse", "InvalidSnapshot.InUse"},
	// Mooring reads before it writes, so these say that the read was behind.
	cloud.Pending: {
		CodeDuplicateGroup, CodeDuplicateRule, CodeDuplicateRoute, CodeBadTarget, CodeBadInstance,
		"InvalidSecurityGroup", "DuplicateLoadBalancerName", "DuplicateTargetGroupName", "DuplicateListener",
		"TargetGroupAssociationLimit", "IncorrectState", "IncorrectInstanceState", "PriorRequestNotComplete",
		"CapacityReservationPending",
	},
	// What an annotation names is the Service's to correct, not to wait for.
	cloud.Invalid: {
		"CertificateNotFound", "SSLPolicyNotFound", "AllocationIdNotFound", "InvalidAllocationID.NotFound",
		"FilterLimitExceeded",
	},
}

// quotas names what ran out, as the Service Quotas console does.
var quotas = map[string]string{
	"TooManyLoadBalancers":               "load balancers per region",
	"TooManyTargetGroups":                "target groups per region",
	"TooManyTargets":                     "targets per load balancer",
	"TooManyRegistrationsForTargetId":    "registrations per target",
	"TooManyListeners":                   "listeners per load balancer",
	"TooManyTags":                        "tags per resource",
	"TagLimitExceeded":                   "tags per resource",
	"RulesPerSecurityGroupLimitExceeded": "inbound rules per security group",
	"SecurityGroupLimitExceeded":         "security groups per region",
	"RouteLimitExceeded":                 "routes per route table",
}

// apiError words a reply without its request ID, so that one fault is one Event.
type apiError struct {
	text  string
	cause error
}

func (e apiError) Error() string { return e.text }
func (e apiError) Unwrap() error { return e.cause }

type noCredentialsError struct{ error }

// Classify gives the error of an SDK call its kind.
func Classify(action string, err error) error {
	if missing, ok := errors.AsType[noCredentialsError](err); ok {
		return cloud.Classify(cloud.Denied, cloud.WithFix(missing, cloud.FixOf(missing.error, "")))
	}
	reply, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return cloud.Classify(cloud.KindOf(err), err)
	}

	code := reply.ErrorCode()
	kind := kindOfCode(code)
	if kind == cloud.Invalid && isServerError(err) {
		kind = cloud.Unknown
	}
	detail := reply.ErrorMessage()
	fix := ""
	switch {
	case kind == cloud.Denied:
		denial := explainDenial(action, code, detail)
		detail = denial.cause
		fix = denial.fix
	case quotas[code] != "":
		detail = fmt.Sprintf("the quota of %s is reached", quotas[code])
	}
	return cloud.Classify(kind, cloud.WithFix(apiError{text: code + ": " + detail, cause: err}, fix))
}

func isServerError(err error) bool {
	response, ok := errors.AsType[statusError](err)
	return ok && response.HTTPStatusCode() >= http.StatusInternalServerError
}

type statusError interface {
	error
	HTTPStatusCode() int
}

func kindOfCode(code string) cloud.ErrorKind {
	if _, throttled := retry.DefaultThrottleErrorCodes[code]; throttled {
		return cloud.Throttled
	}
	for kind, codes := range kindsByCode {
		if slices.Contains(codes, code) {
			return kind
		}
	}
	switch {
	case strings.HasSuffix(code, "NotFound"):
		return cloud.NotFound
	case strings.HasPrefix(code, "TooMany"), strings.HasSuffix(code, "LimitExceeded"):
		return cloud.Quota
	case code == "UnknownError", code == "RequestTimeout":
		return cloud.Unknown
	}
	return cloud.Invalid
}

// HasCode reports whether AWS answered with one of the error codes.
func HasCode(err error, codes ...string) bool {
	reply, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, reply.ErrorCode())
}

// Forbidden is narrower than cloud.Denied: Mooring does without some permissions,
// but never without credentials.
func Forbidden(err error) bool { return HasCode(err, forbiddenCodes...) }

// IgnoreNotFound is for a call that succeeds if its subject is gone.
func IgnoreNotFound(err error) error {
	if cloud.KindOf(err) == cloud.NotFound {
		return nil
	}
	return err
}

// NotYetVisible reads "not found" as eventual consistency, for a call about
// something that was just seen or made.
func NotYetVisible(err error) error {
	if cloud.KindOf(err) == cloud.NotFound {
		return cloud.Classify(cloud.Pending, err)
	}
	return err
}

// SoonFree reads "in use" as a wait, for something that an earlier call has detached.
func SoonFree(err error) error {
	if cloud.KindOf(err) == cloud.InUse {
		return cloud.Classify(cloud.Pending, err)
	}
	return err
}

// ErrorOf drops the answer of a call that is made for its effect.
func ErrorOf[T any](_ T, err error) error { return err }
