package api

import (
	"regexp"
	"slices"
	"strings"
)

// denial is why AWS refused a call, in Mooring's words. AWS's own can quote the signed request, token and all, and
// they hold times and IDs that would make each failure a new Event.
type denial struct {
	cause string
	// fix is empty if the usual advice is right: renew the credentials, or grant the permission.
	fix string
}

// policyKinds are the kinds of policy that AWS names in a denial.
const policyKinds = `((?:identity-based|resource-based|service control|resource control|session|VPC endpoint|` +
	`role trust) policy|permissions boundary)`

const ownPolicy = "identity-based policy"

var (
	deniedAction = regexp.MustCompile(`not authorized to perform: ([a-z0-9]+:[A-Za-z0-9]+)`)
	explicitDeny = regexp.MustCompile(
		`with an explicit deny(?: in (an? ` + policyKinds + `)(?:: (arn:[\w:/-]{1,200}))?)?`)
	deniedResource = regexp.MustCompile(
		`on resource: arn:[\w-]+:(?:ec2|elasticloadbalancing):[\w-]*:\d*:([\w/*-]{1,200})`)
	implicitDeny = regexp.MustCompile(`because no ` + policyKinds + ` allows`)
)

func explainDenial(action, code, message string) denial {
	if slices.Contains(forbiddenCodes, code) {
		return explainForbidden(action, message)
	}
	const setClock = "set the clock of the machine that Mooring runs on"
	switch {
	case strings.Contains(message, "Signature expired"):
		return denial{"the signature has expired, so this machine's clock is behind AWS's", setClock}
	case strings.Contains(message, "Signature not yet current"):
		return denial{"the signature is not yet current, so this machine's clock is ahead of AWS's", setClock}
	case strings.Contains(message, "Credential should be scoped to"):
		return denial{
			"the request was signed for another region or service than the endpoint's",
			"correct the region, or signingRegion and signingName in aws.endpoints",
		}
	case strings.Contains(message, "do not have permission to access the specified resource"):
		return denial{
			"the credentials may not access that resource",
			"see whether another account or an AWS service owns it",
		}
	case code == "RequestExpired":
		// EC2 says this of expired temporary credentials too.
		return denial{
			"the request has expired: this machine's clock is wrong, or the credentials have expired",
			setClock + ", or renew the credentials",
		}
	case code == "OptInRequired":
		return denial{"the account is not signed up for this service or region", "enable it for the account"}
	case code == "Blocked":
		return denial{"the account is blocked", "contact AWS Support"}
	}
	return denial{cause: "the credentials are wrong or have expired"}
}

// explainForbidden names the kind of policy that stood in the way.
func explainForbidden(action, message string) denial {
	// A call can need other permissions than its own.
	if named := deniedAction.FindStringSubmatch(message); named != nil {
		action = named[1]
	}

	if match := explicitDeny.FindStringSubmatch(message); match != nil {
		policy, arn := match[1], match[3]
		if policy == "" {
			policy = "some policy"
		}
		if arn != "" {
			policy += " (" + arn + ")"
		}
		return denial{
			"an explicit deny in " + policy + " forbids " + action,
			"have Mooring exempted from the explicit deny in " + policy + ", which no grant can overrule",
		}
	}
	if match := implicitDeny.FindStringSubmatch(message); match != nil && match[1] != ownPolicy {
		return denial{"no " + match[1] + " allows " + action, "have the action allowed in the " + match[1]}
	}
	if strings.HasPrefix(action, "sts:AssumeRole") {
		return denial{cause: "the IAM policy does not allow " + action + ", or the role's trust policy does not"}
	}
	// A scoped policy allows the same action on other resources.
	if resource := deniedResource.FindStringSubmatch(message); resource != nil {
		action += " on " + resource[1]
	}
	return denial{cause: "the IAM policy does not allow " + action}
}
