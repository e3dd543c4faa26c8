package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/iampolicy"
)

// iamTimeout is short, because a private subnet often has no route to IAM.
const iamTimeout = 10 * time.Second

// simulation is what IAM says of the caller.
type simulation struct {
	principal arn.ARN
	// results has each action's worst answer.
	results map[string]iamtypes.EvaluationResult
	// knowsTags means that the questions had the tags and the VPC of real calls.
	knowsTags bool
	// hasLinkedRole and lacksLinkedRole are both false if IAM did not say.
	hasLinkedRole, lacksLinkedRole bool
}

func (s simulation) allows(action string) bool {
	return s.results[action].EvalDecision == iamtypes.PolicyEvaluationDecisionTypeAllowed
}

// denies is false too if the answer depends on a condition that only a real call has, such as its source address.
func (s simulation) denies(action string) bool {
	result, asked := s.results[action]
	unknown := func(key string) bool { return !s.knowsTags || !iampolicy.Decides(key) }
	return asked && !s.allows(action) && !slices.ContainsFunc(result.MissingContextValues, unknown)
}

// simulate asks about all that the controller needs at the site, but for the skipped actions. After an error it
// returns what it has learnt so far.
func (b *backend) simulate(ctx context.Context, site iampolicy.Site, skipped sets.Set[string]) (simulation, error) {
	s := simulation{results: map[string]iamtypes.EvaluationResult{}}
	cfg := b.session.Config(b.session.Region)
	if b.session.AvoidsPublicEndpoints(cfg) {
		return s, errors.New("the config sets its own endpoints, so the public one of IAM was left alone")
	}
	// The client goes into no interface, or the linker would keep all of its operations.
	client := iam.NewFromConfig(cfg)
	first, cancel := context.WithTimeout(ctx, iamTimeout)
	defer cancel()
	_, err := client.GetRole(first, &iam.GetRoleInput{RoleName: aws.String(iampolicy.LinkedRole)})
	s.hasLinkedRole = err == nil
	s.lacksLinkedRole = api.HasCode(err, "NoSuchEntity")
	if s.principal, err = b.principal(first, client); err != nil {
		return s, err
	}

	site.Partition = s.principal.Partition
	site.Account = s.principal.AccountID
	for _, need := range site.Needs() {
		need.Actions = slices.DeleteFunc(need.Actions, skipped.Has)
		need.Context["aws:RequestedRegion"] = []string{cfg.Region}
		need.Context["ec2:Region"] = []string{cfg.Region}
		if len(need.Actions) == 0 {
			continue
		}
		if err := s.ask(ctx, client, need); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s simulation) ask(ctx context.Context, client *iam.Client, need iampolicy.Need) error {
	ctx, cancel := context.WithTimeout(ctx, iamTimeout)
	defer cancel()
	input := &iam.SimulatePrincipalPolicyInput{
		PolicySourceArn: aws.String(s.principal.String()), ActionNames: need.Actions,
	}
	if need.Resource != "*" {
		input.ResourceArns = []string{need.Resource}
	}
	for _, key := range slices.Sorted(maps.Keys(need.Context)) {
		entry := iamtypes.ContextEntry{
			ContextKeyName: &key, ContextKeyType: iamtypes.ContextKeyTypeEnumString,
			ContextKeyValues: need.Context[key],
		}
		if key == "aws:TagKeys" {
			entry.ContextKeyType = iamtypes.ContextKeyTypeEnumStringList
		}
		input.ContextEntries = append(input.ContextEntries, entry)
	}
	for {
		page, err := client.SimulatePrincipalPolicy(ctx, input)
		if err != nil {
			return err
		}
		for _, result := range page.EvaluationResults {
			action := aws.ToString(result.EvalActionName)
			if _, asked := s.results[action]; !asked || s.allows(action) {
				s.results[action] = result
			}
		}
		if !page.IsTruncated {
			return nil
		}
		input.Marker = page.Marker
	}
}

// principal returns the ARN that the simulator takes: a user's or a role's, and not a session's.
func (b *backend) principal(ctx context.Context, client *iam.Client) (arn.ARN, error) {
	identity, err := b.clients.STS.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return arn.ARN{}, err
	}
	caller, err := arn.Parse(aws.ToString(identity.Arn))
	if err != nil {
		return arn.ARN{}, fmt.Errorf("read the caller's ARN: %w", err)
	}
	if strings.HasPrefix(caller.Resource, "user/") {
		return caller, nil
	}
	session, isRole := strings.CutPrefix(caller.Resource, "assumed-role/")
	if !isRole {
		return arn.ARN{}, fmt.Errorf("%s is neither a user nor a role", caller)
	}
	name := path.Dir(session)
	if role, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: &name}); err == nil {
		return arn.Parse(aws.ToString(lo.FromPtr(role.Role).Arn))
	}
	// A session's ARN lacks the role's path, but most roles have none.
	caller.Service = "iam"
	caller.Resource = "role/" + name
	return caller, nil
}
