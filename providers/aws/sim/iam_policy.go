package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file evaluates identity-based policies as the IAM User Guide describes. It has no policy variables.

// Policy grants IAM actions, such as "ec2:DescribeInstances" or "elasticloadbalancing:Describe*".
type Policy struct {
	// Allow grants actions on every resource. If it is nil and there are no Documents, everything is allowed.
	Allow []string
	// Deny wins over every grant.
	Deny []string
	// Documents are policies in IAM's JSON. One that has what is not simulated causes a panic.
	Documents []string

	statements []statement
}

// permission is one question to IAM. A call can ask several, and needs all of them allowed.
type permission struct {
	action   string
	resource string
	context  requestContext
}

// requestContext holds the values of condition keys. IAM compares the keys' names without regard to case.
type requestContext map[string][]string

func (c requestContext) add(key string, values ...string) {
	if len(values) > 0 {
		key = strings.ToLower(key)
		c[key] = append(c[key], values...)
	}
}

type decision string

const (
	allowed      decision = "allowed"
	explicitDeny decision = "explicitDeny"
	implicitDeny decision = "implicitDeny"
)

// compiled returns a copy that is ready to decide.
func (p Policy) compiled() Policy {
	if p.Allow == nil && p.Documents == nil {
		p.Allow = []string{"*"}
	}
	all := []statementText{
		{Effect: "Allow", Action: p.Allow, Resource: oneOrMore{"*"}},
		{Effect: "Deny", Action: p.Deny, Resource: oneOrMore{"*"}},
	}
	for _, text := range p.Documents {
		all = append(all, parseDocument(text)...)
	}
	return Policy{statements: mapped(all, statementText.compiled)}
}

func (p Policy) decide(asked permission) decision {
	result := implicitDeny
	for _, s := range p.statements {
		fails := func(c condition) bool { return !c.holds(asked.context) }
		if !s.covers(asked) || slices.ContainsFunc(s.conditions, fails) {
			continue
		}
		if s.denies {
			return explicitDeny
		}
		result = allowed
	}
	return result
}

// missingKeys returns the condition keys that bear on the permission, and that its context lacks.
func (p Policy) missingKeys(asked permission) []string {
	var keys []string
	for _, s := range p.statements {
		for _, c := range s.conditions {
			if s.covers(asked) && asked.context[strings.ToLower(c.key)] == nil {
				keys = append(keys, c.key)
			}
		}
	}
	return unique(keys)
}

// oneOrMore is a string, or a list of them.
type oneOrMore []string

func (o *oneOrMore) UnmarshalJSON(text []byte) error {
	if !bytes.HasPrefix(text, []byte("[")) {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(o))
}

type statementText struct {
	Sid, Effect           string
	Action, NotAction     oneOrMore
	Resource, NotResource oneOrMore
	Condition             map[string]map[string]oneOrMore
}

func parseDocument(text string) []statementText {
	var parsed struct {
		Version   string
		Statement []statementText
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&parsed); err != nil {
		panic(fmt.Sprint("awssim: read a policy: ", err))
	}
	if strings.Contains(text, "${") {
		panic("awssim: policy variables are not simulated")
	}
	for _, s := range parsed.Statement {
		oneAction := (len(s.Action) == 0) != (len(s.NotAction) == 0)
		oneResource := (len(s.Resource) == 0) != (len(s.NotResource) == 0)
		if !oneAction || !oneResource || s.Effect != "Allow" && s.Effect != "Deny" {
			panic("awssim: statement " + quote(s.Sid) + " needs an effect, actions and resources")
		}
	}
	return parsed.Statement
}

type statement struct {
	denies                 bool
	actions, resources     []predicate
	notAction, notResource bool
	conditions             []condition
}

func (t statementText) compiled() statement {
	s := statement{
		denies:      t.Effect == "Deny",
		actions:     mapped(slices.Concat(t.Action, t.NotAction), likeAction),
		resources:   mapped(slices.Concat(t.Resource, t.NotResource), likeARN),
		notAction:   len(t.NotAction) > 0,
		notResource: len(t.NotResource) > 0,
	}
	for operator, keys := range t.Condition {
		for key, values := range keys {
			s.conditions = append(s.conditions, newCondition(operator, key, values))
		}
	}
	return s
}

func (s statement) covers(asked permission) bool {
	return matchesAny(s.actions, asked.action) != s.notAction &&
		matchesAny(s.resources, asked.resource) != s.notResource
}

type predicate func(value string) bool

func matchesAny(predicates []predicate, value string) bool {
	return slices.ContainsFunc(predicates, func(matches predicate) bool { return matches(value) })
}

func equalTo(want string) predicate { return func(value string) bool { return value == want } }

func equalInAnyCase(want string) predicate {
	return func(value string) bool { return strings.EqualFold(value, want) }
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

func like(pattern string) predicate {
	if !strings.ContainsAny(pattern, "*?") {
		return equalTo(pattern)
	}
	return regexp.MustCompile("^(?s)" + wildcards.Replace(regexp.QuoteMeta(pattern)) + "$").MatchString
}

func likeAction(pattern string) predicate {
	if !strings.ContainsAny(pattern, "*?") {
		return equalInAnyCase(pattern)
	}
	matches := like(strings.ToLower(pattern))
	return func(value string) bool { return matches(strings.ToLower(value)) }
}

const arnParts = 6

// likeARN compares each of an ARN's parts by itself.
func likeARN(pattern string) predicate {
	if pattern == "*" {
		return func(string) bool { return true }
	}
	parts := mapped(strings.SplitN(pattern, ":", arnParts), like)
	if !isARN(pattern) || len(parts) != arnParts {
		panic("awssim: " + quote(pattern) + " is not a whole ARN")
	}
	return func(value string) bool {
		return slices.EqualFunc(parts, strings.SplitN(value, ":", arnParts), func(matches predicate, part string) bool {
			return matches(part)
		})
	}
}

// comparisons are the condition operators, without "Not".
var comparisons = map[string]func(string) predicate{
	"StringEquals": equalTo, "StringEqualsIgnoreCase": equalInAnyCase, "StringLike": like,
	"ArnEquals": likeARN, "ArnLike": likeARN, "Bool": equalInAnyCase, "Null": equalInAnyCase,
}

type condition struct {
	key                             string
	values                          []predicate
	null, negated, ifExists, forAll bool
	forAny                          bool
}

func newCondition(operator, key string, values []string) condition {
	c := condition{key: key}
	operator, c.forAll = strings.CutPrefix(operator, "ForAllValues:")
	operator, c.forAny = strings.CutPrefix(operator, "ForAnyValue:")
	operator, c.ifExists = strings.CutSuffix(operator, "IfExists")
	c.null = operator == "Null"
	c.negated = strings.Contains(operator, "Not")
	compare := comparisons[strings.Replace(operator, "Not", "", 1)]
	if compare == nil {
		panic("awssim: the condition operator " + quote(operator) + " is not simulated")
	}
	c.values = mapped(values, compare)
	return c
}

func (c condition) holds(context requestContext) bool {
	found := context[strings.ToLower(c.key)]
	passes := func(value string) bool { return matchesAny(c.values, value) != c.negated }
	switch {
	case c.null:
		return passes(strconv.FormatBool(found == nil))
	case found == nil:
		return c.ifExists || c.forAll || c.negated && !c.forAny
	case c.forAll:
		return len(filtered(found, passes)) == len(found)
	}
	return slices.ContainsFunc(found, passes)
}
