package iampolicy

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
)

func usual() Config {
	return Config{
		Cluster: "blue", Region: "ap-southeast-2", VPC: "vpc-0123456789abcdef0",
		NodeRules: true, CloudProviderAWS: true,
	}
}

// withEverything turns on every feature, and adopts that many NLBs with the longest names.
func withEverything(idLength, adopted int) Config {
	c := usual()
	c.Cluster = cloud.ClusterID(strings.Repeat("c", idLength))
	c.LBCCluster = string(c.Cluster)
	c.Routes = true
	for i := range adopted {
		c.Adoptable = append(c.Adoptable, cloud.ResourceID(fmt.Sprintf(
			"arn:aws:elasticloadbalancing:ap-southeast-2:111111111111:loadbalancer/net/%032d/0123456789abcdef", i)))
	}
	return c
}

func documentOf(t *testing.T, c Config) Document {
	t.Helper()
	document, err := New(c)
	require.NoError(t, err)
	return document
}

// granting returns the statements that have the action, or a pattern for it.
func granting(d Document, action string) []Statement {
	return slices.DeleteFunc(slices.Clone(d.Statement), func(s Statement) bool {
		return !slices.ContainsFunc(s.Action, func(pattern string) bool {
			matches, err := path.Match(pattern, action)
			return matches && err == nil
		})
	})
}

func TestPolicyFitsIAMsLimits(t *testing.T) {
	longestID := usual()
	longestID.Cluster = cloud.ClusterID(strings.Repeat("c", 100))
	longestID.Routes = true
	longestOnEKS := withEverything(100, 1)
	longestOnEKS.Routes = false
	longestOnEKS.CloudProviderAWS = false
	for _, c := range []Config{usual(), longestID, longestOnEKS, withEverything(24, 1)} {
		document := documentOf(t, c)
		require.Len(t, strings.Join(strings.Fields(string(document.JSON())), ""), document.Size())
		require.LessOrEqual(t, document.Size(), ManagedLimit, "%+v", c)
	}

	largest := withEverything(100, 8)
	for i := range 4 {
		largest.NodeGroups = append(largest.NodeGroups, fmt.Sprintf("sg-%017d", i))
		largest.RouteTables = append(largest.RouteTables, fmt.Sprintf("rtb-%017d", i))
	}
	require.LessOrEqual(t, documentOf(t, largest).Size(), InlineLimit)

	_, err := New(withEverything(4, 50))
	require.ErrorContains(t, err, "remove from `adoptable`")
}

func TestEveryActionHasAStatementAndEveryWriteAScope(t *testing.T) {
	named := withEverything(4, 1)
	named.NodeGroups = []string{"sg-1"}
	named.RouteTables = []string{"rtb-1"}
	for _, c := range []Config{withEverything(4, 1), named} {
		document := documentOf(t, c)
		for _, action := range allActions() {
			statements := granting(document, action)
			require.NotEmpty(t, statements,
				"%s is in deploy/iam-policy.json, and needs a statement in policy.go", action)
			for _, s := range statements {
				namesResources := !slices.ContainsFunc(s.Resource,
					func(arn string) bool { return strings.HasSuffix(arn, "*") })
				require.True(t, isRead(action) || len(s.Condition) > 0 || namesResources, "%+v", s)
			}
		}
	}
}

func TestPolicyLeavesOutWhatTheConfigDoesNotUse(t *testing.T) {
	plain := documentOf(t, usual())
	for _, action := range allActions() {
		require.Equal(t, IsForRoutes(action), len(granting(plain, action)) == 0, action)
	}
	require.NotContains(t, string(plain.JSON()), "Adopt")
	require.NotContains(t, string(plain.JSON()), "LBC")

	bare := string(documentOf(t, Config{Cluster: "blue"}).JSON())
	for _, text := range []string{"TakeOver", "NodeGroups", "Records", `"` + elbPrefix + "*"} {
		require.NotContains(t, bare, text)
	}
}

func TestNoNameBecomesAPattern(t *testing.T) {
	for _, c := range []Config{
		{},
		{Cluster: "*"},
		{Cluster: "blue", LBCCluster: "${aws:username}"},
		{Cluster: "blue", Adoptable: []cloud.ResourceID{"*"}},
		{Cluster: "blue", Adoptable: []cloud.ResourceID{
			"arn:aws:elasticloadbalancing:r:111111111111:loadbalancer/net/a/*",
		}},
	} {
		_, err := New(c)
		require.Error(t, err, "%+v", c)
	}
}

func TestARepeatedCreateMayNotTagWhatHasAnOwner(t *testing.T) {
	onCreate := slices.DeleteFunc(granting(documentOf(t, usual()), addTags), func(s Statement) bool {
		return s.Condition[null][elbPrefix+"CreateAction"] == nil
	})
	require.Len(t, onCreate, 1)
	require.Equal(t, values{"true"}, onCreate[0].Condition[null]["aws:ResourceTag/mooring.dev/owner"])
}
