package sim

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
)

var iamActions = map[string]func(*request){
	"SimulatePrincipalPolicy": (*request).simulatePrincipalPolicy,
	"GetServerCertificate":    (*request).getServerCertificate,
	"GetRole":                 (*request).getRole,
}

var (
	principalARN = regexp.MustCompile(`^arn:aws:iam::(\d{12}):(user|role)/.+$`)
	actionName   = regexp.MustCompile(`^[a-zA-Z0-9-]+:[a-zA-Z0-9]+$`)
)

// policyOf takes the ARN of a user, or of a role with its path. IAM refuses
// the ARN of a role's session, which is what GetCallerIdentity gives.
func (q *request) policyOf(arn string) Policy {
	parts := principalARN.FindStringSubmatch(arn)
	require(parts != nil && parts[1] == q.id, "InvalidInput", "Invalid Entity Arn: %s", arn)
	if policy, found := q.sim.roles[arn]; found {
		return policy
	}
	key, found := q.sim.keys[path.Base(arn)]
	require(found && key.principal() == arn, "NoSuchEntity",
		"The %s with name %s cannot be found.", parts[2], path.Base(arn))
	return key.Policy
}

func (q *request) simulatePrincipalPolicy() {
	policy := q.policyOf(q.required("PolicySourceArn"))
	q.requiredList("ActionNames")
	actions := q.in.texts("ActionNames")
	for _, action := range actions {
		require(actionName.MatchString(action), "InvalidInput", "The action name %q is not valid", action)
	}
	resources := q.in.texts("ResourceArns")
	require(len(resources) <= 1, "InvalidInput", "Only one resource at a time is simulated")
	resource := append(resources, "*")[0]
	context := requestContext{}
	for _, entry := range q.in.list("ContextEntries") {
		context.add(entry.text("ContextKeyName"), entry.texts("ContextKeyValues")...)
	}
	size := q.number(q.in, "MaxItems", 100, 1, 1000)
	if limit := q.sim.options.MaxPage; limit > 0 {
		size = min(size, limit)
	}
	start := q.number(q.in, "Marker", 0, 0, len(actions))
	end := min(start+size, len(actions))
	q.out.boolean("IsTruncated", end < len(actions))
	q.out.text("Marker", choose(end < len(actions), strconv.Itoa(end), ""))
	writeList(&q.out, "EvaluationResults", actions[start:end], func(action string) {
		asked := permission{action: action, resource: resource, context: context}
		q.out.text("EvalActionName", action)
		q.out.text("EvalResourceName", resource)
		q.out.text("EvalDecision", string(policy.decide(asked)))
		q.out.texts("MissingContextValues", policy.missingKeys(asked))
	})
}

func (q *request) getRole() {
	name := q.required("RoleName")
	arns := slices.Collect(maps.Keys(q.sim.roles))
	if !q.sim.options.NoServiceLinkedRole {
		arns = append(arns, q.linkedRoleARN())
	}
	for _, arn := range arns {
		if parts := roleARN.FindStringSubmatch(arn); parts[1] == q.id && parts[2] == name {
			q.out.element("Role", func() {
				q.out.text("Arn", arn)
				q.out.text("RoleName", name)
				q.out.text("Path", arn[len("arn:aws:iam::"+q.id+":role"):len(arn)-len(name)])
			})
			return
		}
	}
	panic(refusal("NoSuchEntity", "The role with name %s cannot be found.", name))
}
