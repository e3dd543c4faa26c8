package iampolicy

import (
	"encoding/json"
	"slices"

	"github.com/samber/lo"
)

// IAM's limits on a policy's characters, without white space.
const (
	// ManagedLimit is for a managed policy.
	ManagedLimit = 6144
	// InlineLimit is for all of a role's inline policies together.
	InlineLimit = 10240
)

// Document is a policy in IAM's form.
type Document struct {
	Version   string
	Statement []Statement
}

// Statement allows actions. None denies, because that would also bind whatever else uses the role.
type Statement struct {
	Sid       string `json:",omitempty"`
	Effect    string
	Action    values
	Resource  values
	Condition map[operator]map[string]values `json:",omitempty"`
}

// values is written without brackets if there is only one, which IAM reads the same.
type values []string

func (v values) MarshalJSON() ([]byte, error) {
	if len(v) == 1 {
		return json.Marshal(v[0])
	}
	return json.Marshal([]string(v))
}

type operator string

const (
	stringEquals operator = "StringEquals"
	stringLike   operator = "StringLike"
	arnLike      operator = "ArnLike"
	null         operator = "Null"
	allLike      operator = "ForAllValues:StringLike"
)

type condition struct {
	operator operator
	key      string
	values   values
}

func equals(key string, allowed ...string) condition { return condition{stringEquals, key, allowed} }

func like(key, pattern string) condition { return condition{stringLike, key, values{pattern}} }

func present(key string) condition { return condition{null, key, values{"false"}} }

func absent(key string) condition { return condition{null, key, values{"true"}} }

func allow(sid string, actions, resources []string, conditions ...condition) Statement {
	s := Statement{Sid: sid, Effect: "Allow", Action: actions, Resource: resources}
	s.Condition = map[operator]map[string]values{}
	for _, c := range conditions {
		if s.Condition[c.operator] == nil {
			s.Condition[c.operator] = map[string]values{}
		}
		s.Condition[c.operator][c.key] = c.values
	}
	return s
}

// JSON returns the policy as people read it.
func (d Document) JSON() []byte { return append(lo.Must(json.MarshalIndent(d, "", "  ")), '\n') }

// Size counts the characters as IAM does.
func (d Document) Size() int { return len(lo.Must(json.Marshal(d))) }

// fit shortens the document until it fits a managed policy, or nothing is left to shorten. It never widens a
// statement's resources or conditions.
func (d Document) fit() {
	steps := []func(*Statement){
		func(s *Statement) { s.abbreviate(elbReads(), elbPrefix+"Describe*") },
		func(s *Statement) { s.abbreviate(ruleWrites, "ec2:*SecurityGroup*Ingress") },
		func(s *Statement) {
			if s.Sid != ownLoadBalancers {
				s.abbreviate(elbChanges(), elbPrefix+"*")
			}
		},
		func(s *Statement) { s.abbreviate(elbChanges(), elbPrefix+"*") },
		func(s *Statement) { s.Sid = "" },
	}
	for _, shorten := range steps {
		if d.Size() <= ManagedLimit {
			return
		}
		for i := range d.Statement {
			shorten(&d.Statement[i])
		}
	}
}

// abbreviate puts the pattern in place of the actions, if the statement has them all.
func (s *Statement) abbreviate(actions []string, pattern string) {
	if lo.Every(s.Action, actions) {
		s.Action = slices.Insert(lo.Without(s.Action, actions...), 0, pattern)
	}
}
