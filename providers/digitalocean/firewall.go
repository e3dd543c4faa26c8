package digitalocean

import (
	"context"
	"time"

	"github.com/digitalocean/godo"
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

// ManagesFirewall implements cloud.Firewaller.
func (b *backend) ManagesFirewall() bool { return b.settings.Firewall.Name != "" }

// PlanFirewall implements cloud.Firewaller.
func (b *backend) PlanFirewall(ctx context.Context, cluster cloud.Cluster, services []cloud.Spec) (*cloud.Plan, error) {
	plan := &cloud.Plan{}
	if !b.ManagesFirewall() {
		return plan, nil
	}
	if err := b.settings.CheckClusterID(cluster.ID); err != nil {
		return nil, cloud.Classify(cloud.Invalid, err)
	}
	if tags := len(b.settings.Firewall.Tags); tags > maxFirewallTags {
		return nil, cloud.Refuse(cloud.InvalidSetting,
			"the firewall is configured with %d droplet tags, and DigitalOcean's limit is %d; give all Nodes one tag",
			tags, maxFirewallTags)
	}
	maxAge := lo.Min(lo.Map(services, func(spec cloud.Spec, _ int) time.Duration { return spec.MaxAge }))
	found, err := b.readFirewall(ctx, cluster, maxAge)
	if err != nil {
		return nil, err
	}
	a, err := b.readServing(ctx, found.tags, services, maxAge)
	if err != nil {
		return nil, err
	}

	inbound := planInbound(a, found.live, services)
	want := godo.FirewallRequest{
		Name:          b.settings.Firewall.Name,
		Tags:          b.settings.Firewall.Tags,
		InboundRules:  inbound.rules,
		OutboundRules: outboundRules(),
	}
	plan.Warnings = inbound.warnings
	plan.Add(b.tags.planDelete(found.staleClaims)...)
	if found.live == nil {
		plan.Add(b.planNewFirewall(cluster, want)...)
	} else {
		b.planLiveFirewall(cluster, *found.live, found.tags[found.live.ID], want, inbound.shutOut, plan)
	}
	return plan, nil
}

// planNewFirewall creates, claims and renames, so that the firewall always shows its owner.
func (b *backend) planNewFirewall(cluster cloud.Cluster, want godo.FirewallRequest) []cloud.Change {
	initial := want
	initial.Name = initialName{cluster: cluster}.String()
	subject := "firewall " + want.Name
	_, described := difference(firewallSettings(godo.FirewallRequest{Name: want.Name}), firewallSettings(want))

	var id string
	create := cloud.Change{
		Action: cloud.Create, Subject: subject, New: described,
		Apply: func(ctx context.Context) error {
			fw, err := b.postFirewall(ctx, initial)
			id = lo.FromPtr(fw).ID
			return err
		},
	}
	claim := cloud.Change{
		Action: cloud.Tag, Subject: subject + " as this cluster's",
		Apply: func(ctx context.Context) error {
			return b.tags.create(ctx, ownerTag{kind: firewallClaim, resource: id, origin: made, cluster: cluster})
		},
	}
	rename := cloud.Change{
		Action: cloud.Update, Subject: subject, Old: "name " + initial.Name, New: "name " + want.Name,
		Apply: func(ctx context.Context) error { return b.putFirewall(ctx, id, want) },
	}
	return []cloud.Change{create, claim, rename}
}

func (b *backend) planLiveFirewall(
	cluster cloud.Cluster, live godo.Firewall, tags resourceTags, want godo.FirewallRequest,
	shutOut []cloud.UID, plan *cloud.Plan,
) {
	if len(tags.claims) == 0 {
		claim := ownerTag{kind: firewallClaim, resource: live.ID, origin: firewallOrigin(live, tags), cluster: cluster}
		plan.Add(cloud.Change{
			Action: cloud.Tag, Subject: "firewall " + live.Name + " as this cluster's", New: claim.String(),
			Apply: func(ctx context.Context) error { return b.takeOver(ctx, claim, tags) },
		})
	}
	if live.Status == "failed" {
		plan.Warn(cloud.CloudError,
			"DigitalOcean failed to apply firewall %q to some droplets; see its page in the control panel", live.Name)
	}
	// Droplets that were added by hand would be left unguarded without it.
	want.DropletIDs = live.DropletIDs
	found := godo.FirewallRequest{
		Name:          live.Name,
		Tags:          live.Tags,
		InboundRules:  live.InboundRules,
		OutboundRules: live.OutboundRules,
	}
	old, updated := difference(firewallSettings(found), firewallSettings(want))
	if updated == "" {
		return
	}
	plan.Add(cloud.Change{
		Action: cloud.Update, Subject: "firewall " + live.Name, Old: old, New: updated,
		Apply:   func(ctx context.Context) error { return b.putFirewall(ctx, live.ID, want) },
		Affects: func(context.Context) []cloud.UID { return shutOut },
	})
}

func (b *backend) postFirewall(ctx context.Context, want godo.FirewallRequest) (*godo.Firewall, error) {
	defer b.firewalls.Invalidate()
	create := func(ctx context.Context) (*godo.Firewall, *godo.Response, error) {
		return b.api.Firewalls.Create(ctx, &want)
	}
	return call(ctx, b.api, "POST /v2/firewalls", create)
}

func (b *backend) putFirewall(ctx context.Context, id string, want godo.FirewallRequest) error {
	defer b.firewalls.Invalidate()
	update := func(ctx context.Context) (*godo.Firewall, *godo.Response, error) {
		return b.api.Firewalls.Update(ctx, id, &want)
	}
	_, err := call(ctx, b.api, "PUT /v2/firewalls/{id}", update)
	return err
}
