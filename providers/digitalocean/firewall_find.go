package digitalocean

import (
	"context"
	"slices"
	"time"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// foundFirewall is the cluster's firewall, if any, and its claims on deleted ones.
type foundFirewall struct {
	live        *godo.Firewall
	staleClaims []ownerTag
	tags        tagIndex
}

// readFirewall reads a firewall that is known by its ID, and otherwise lists.
func (b *backend) readFirewall(
	ctx context.Context, cluster cloud.Cluster, maxAge time.Duration,
) (foundFirewall, error) {
	if maxAge == 0 {
		found, err := b.readClaimedFirewall(ctx, cluster)
		if err != nil || found.live != nil {
			return found, err
		}
	}
	found, err := b.listFirewalls(ctx, cluster, maxAge)
	if err == nil && found.live == nil {
		// The API cannot look a firewall up by name, and would let a second one be created.
		return b.listFirewalls(ctx, cluster, 0)
	}
	return found, err
}

// readClaimedFirewall goes by the remembered claim. It finds nothing if only a listing can decide.
func (b *backend) readClaimedFirewall(ctx context.Context, cluster cloud.Cluster) (foundFirewall, error) {
	tags := b.tags.remembered(func(ownerTag) bool { return true })
	claims := tags.claimsOf(cluster.ID, "")
	if len(claims) != 1 {
		return foundFirewall{}, nil
	}
	exists, err := b.tags.exists(ctx, claims[0])
	if err != nil || !exists {
		return foundFirewall{}, err
	}
	found, err := b.chooseFirewall(ctx, cluster, nil, tags)
	if cloud.IsRefusal(err) {
		// The remembered tags may be out of date.
		return foundFirewall{}, nil
	}
	return found, err
}

func (b *backend) listFirewalls(
	ctx context.Context, cluster cloud.Cluster, maxAge time.Duration,
) (foundFirewall, error) {
	firewalls, err := b.firewalls.Get(ctx, maxAge)
	if err != nil {
		return foundFirewall{}, err
	}
	tags, err := b.tags.read(ctx, cluster.ID, maxAge)
	if err != nil {
		return foundFirewall{}, err
	}
	return b.chooseFirewall(ctx, cluster, firewalls, tags)
}

// confirmFirewalls adds the claimed firewalls that a listing lacks, and returns the claims
// on those that are gone.
func (b *backend) confirmFirewalls(
	ctx context.Context, listed []godo.Firewall, claims []ownerTag,
) ([]godo.Firewall, []ownerTag, error) {
	var stale []ownerTag
	for _, claim := range claims {
		isListed := slices.ContainsFunc(listed, func(fw godo.Firewall) bool { return fw.ID == claim.resource })
		if claim.kind != firewallClaim || isListed {
			continue
		}
		fw, err := b.getFirewall(ctx, claim.resource)
		if err != nil {
			return nil, nil, err
		}
		if fw == nil {
			stale = append(stale, claim)
		} else {
			listed = append(slices.Clip(listed), *fw)
		}
	}
	return listed, stale, nil
}

func (b *backend) getFirewall(ctx context.Context, id string) (*godo.Firewall, error) {
	return lookup(ctx, b.api, "GET /v2/firewalls/{id}", b.api.Firewalls.Get, id)
}

// chooseFirewall prefers the cluster's own, and then the first with the configured name that
// may be taken over.
func (b *backend) chooseFirewall(
	ctx context.Context, cluster cloud.Cluster, listed []godo.Firewall, tags tagIndex,
) (foundFirewall, error) {
	firewalls, stale, err := b.confirmFirewalls(ctx, listed, tags.claimsOf(cluster.ID, ""))
	if err != nil {
		return foundFirewall{}, err
	}
	found := foundFirewall{staleClaims: stale, tags: tags}
	var refusal error
	for _, fw := range firewalls {
		owner := firewallOwner(fw, tags[fw.ID])
		ownership := owner.Ownership(cluster.ID)
		otherUID := owner.ClusterUID != "" && cluster.UID != "" && owner.ClusterUID != cluster.UID
		if ownership == cloud.Ours && !otherUID {
			found.live = &fw
			return found, nil
		}
		if ownership == cloud.Shared {
			contest := tags[fw.ID].describeContest()
			return foundFirewall{}, cloud.Refuse(cloud.NotOwner, "firewall %q is left alone: %s", fw.Name, contest)
		}
		if found.live == nil && fw.Name == b.settings.Firewall.Name {
			refusal = b.checkFirewallTakeover(fw, owner, cluster.ID)
			if refusal == nil {
				found.live = &fw
			}
		}
	}
	return found, refusal
}

// checkFirewallTakeover trusts the configured name, since only the operator sets it. That is
// enough to take over an unclaimed firewall, or one from a cluster that has or had the same ID,
// unless it guards only other droplets.
func (b *backend) checkFirewallTakeover(fw godo.Firewall, owner cloud.OwnerTags, cluster cloud.ClusterID) error {
	if owner.Ownership(cluster) == cloud.Foreign {
		return cloud.Refuse(cloud.NotOwner,
			"firewall %q belongs to cluster %q; configure another name", fw.Name, cloud.Summarize(owner.Clusters))
	}
	if b.settings.servicesOnly && owner.CreatedBy != cloud.Mooring {
		return cloud.Refuse(cloud.NotOwner, "firewall %q may be the other cloud controller's, "+
			"and with servicesOnly Mooring takes none over; configure another name", fw.Name)
	}
	guardsDroplets := len(fw.Tags)+len(fw.DropletIDs) > 0
	if guardsDroplets && !lo.Some(lowered(fw.Tags), lowered(b.settings.Firewall.Tags)) {
		return cloud.Refuse(cloud.NotOwner,
			"firewall %q guards droplets by none of the configured tags (it has %s), so it may be someone else's; "+
				"configure another name, or give it one of those tags",
			fw.Name, list(sorted(fw.Tags)))
	}
	return nil
}

func firewallOwner(fw godo.Firewall, tags resourceTags) cloud.OwnerTags {
	if owner, ok := tags.ownerTags(); ok {
		return owner
	}
	if name, ok := parseInitialName(fw.Name); ok && name.service == "" {
		return name.ownerTags()
	}
	return cloud.OwnerTags{}
}

// firewallOrigin is what the firewall's claim says, or will say.
func firewallOrigin(fw godo.Firewall, tags resourceTags) origin {
	if len(tags.claims) > 0 {
		return tags.claims[0].origin
	}
	if firewallOwner(fw, tags).CreatedBy == cloud.Mooring {
		return made
	}
	return taken
}

// readServing reads the Services' load balancers by ID. It lists the account only for a
// drift check, or for a Service that has an address and no known ID.
func (b *backend) readServing(
	ctx context.Context, tags tagIndex, services []cloud.Spec, maxAge time.Duration,
) (account, error) {
	a := account{tags: tags}
	var served []cloud.Spec
	var ids []string
	for _, spec := range services {
		if !spec.NodePortOnly && !spec.OtherClass {
			served = append(served, spec)
			ids = append(ids, a.idsFor(spec)...)
		}
	}
	if maxAge > 0 {
		listed, err := b.loadBalancers.all.Get(ctx, maxAge)
		if err != nil {
			return a, err
		}
		return b.confirm(ctx, a.with(listed), ids)
	}

	a, err := b.confirm(ctx, a, ids)
	if err != nil {
		return a, err
	}
	unexplained := func(spec cloud.Spec) bool { return len(spec.Published) > 0 && len(a.serving(spec)) == 0 }
	if !slices.ContainsFunc(served, unexplained) {
		return a, nil
	}
	listed, err := b.loadBalancers.all.Get(ctx, 0)
	return a.with(listed), err
}

// with returns the account with more load balancers. Those that it has already stay as they are.
func (a account) with(more []godo.LoadBalancer) account {
	a.loadBalancers = lo.UniqBy(slices.Concat(a.loadBalancers, more), idOfLoadBalancer)
	return a
}
