package teardown

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
)

// This file ends instances, and honours their protection.

const (
	// terminationProtection names the read in a cloud.Gap.
	terminationProtection = "termination protection of instances"
	terminationProtected  = "termination protection is on; Mooring never turns it off"
	stopProtected         = "stop protection is on, which forbids termination too; Mooring never turns it off"
	// maxTerminations is how many instances one call takes.
	maxTerminations = 1000
)

// readTerminationProtection costs a call for each instance, so it asks only for the plan.
// EC2 itself refuses if the protection is turned on later.
func (s *search) readTerminationProtection(ctx context.Context) error {
	if s.scope.SkipProtected || s.scope.KeepsInstances {
		return nil
	}
	own := where(s.ofKind(cloud.KindInstance), func(o *object) bool { return s.isOwn(o) && !o.Deleting })
	_, err := api.Each(own, func(instance *object) ([]struct{}, error) {
		if s.scope.Brief || s.protected.Has(instance.ID) || slices.Contains(s.missing(), terminationProtection) {
			return nil, nil
		}
		out, err := s.ec2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{
			InstanceId: aws.String(instance.id()),
			Attribute:  ec2types.InstanceAttributeNameDisableApiTermination,
		})
		if err != nil {
			return nil, s.tolerate(terminationProtection, api.IgnoreNotFound(err))
		}
		s.protected.Set(instance.ID, out.DisableApiTermination != nil && aws.ToBool(out.DisableApiTermination.Value))
		return nil, nil
	})
	return err
}

// protectInstances applies what readTerminationProtection has read in this run.
func (s *search) protectInstances() {
	for _, instance := range s.ofKind(cloud.KindInstance) {
		if protected, _ := s.protected.Get(instance.ID); protected && !instance.Deleting {
			instance.Protected = terminationProtected
		}
	}
}

// deleteScalingGroup forces, which ends the group's instances whatever their protection. So those
// whose protection was not read are first terminated through EC2, which honours it.
func (t *Teardown) deleteScalingGroup(ctx context.Context, group cloud.Resource) error {
	_, name, found := strings.Cut(string(group.ID), ":autoScalingGroupName/")
	if !found {
		return cloud.Errorf(cloud.Invalid, "%q is not the ARN of an auto scaling group", group.ID)
	}
	var read, unread []string
	for _, id := range group.Takes {
		if t.protected.Has(id) {
			read = append(read, string(id))
		} else {
			unread = append(unread, string(id))
		}
	}
	if err := t.refuseIfStopProtected(ctx, read); err != nil {
		return err
	}
	for ids := range slices.Chunk(unread, maxTerminations) {
		if _, err := t.terminateAll(ctx, ids); err != nil {
			// An instance that has just gone fails the call. The next listing lacks it.
			return fmt.Errorf("terminate its instances: %w", explainProtection(api.NotYetVisible(withoutOperation(err))))
		}
	}
	_, err := t.scaling.DeleteAutoScalingGroup(ctx, &autoscaling.DeleteAutoScalingGroupInput{
		AutoScalingGroupName: &name,
		ForceDelete:          aws.Bool(true),
	})
	// Auto Scaling has no code for "not found".
	if api.HasCode(err, "ValidationError") {
		if groups, readErr := t.scalingGroups(ctx, name); readErr == nil && len(groups) == 0 {
			return nil
		}
	}
	return err
}

// refuseIfStopProtected costs a second call for each instance. It is made only here, and not for the
// plan, so that it runs beside the other deletions.
func (t *Teardown) refuseIfStopProtected(ctx context.Context, ids []string) error {
	_, err := api.Each(ids, func(id string) ([]struct{}, error) {
		out, err := t.ec2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{
			InstanceId: aws.String(id),
			Attribute:  ec2types.InstanceAttributeNameDisableApiStop,
		})
		if err != nil {
			return nil, api.IgnoreNotFound(err)
		}
		if out.DisableApiStop != nil && aws.ToBool(out.DisableApiStop.Value) {
			return nil, cloud.Errorf(cloud.Invalid, "its instance %s: %s", id, stopProtected)
		}
		return nil, nil
	})
	return err
}

// terminate shares a call with the other instances of the round, since EC2 allows five a second.
func (t *Teardown) terminate(ctx context.Context, id string) error {
	_, err := t.terminations.Do(ctx, id)
	if kind := cloud.KindOf(err); kind == cloud.Invalid || kind == cloud.Denied || kind == cloud.NotFound {
		// One instance can fail the call for all.
		_, err = t.terminateAll(ctx, []string{id})
	}
	return explainProtection(err)
}

func (t *Teardown) terminateAll(ctx context.Context, ids []string) (struct{}, error) {
	return struct{}{}, api.ErrorOf(t.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids}))
}

func explainProtection(err error) error {
	switch {
	case !api.HasCode(err, "OperationNotPermitted"):
		return err
	case replySays(err, "disableApiStop"):
		return cloud.Errorf(cloud.Invalid, stopProtected)
	default:
		return cloud.Errorf(cloud.Invalid, terminationProtected)
	}
}
