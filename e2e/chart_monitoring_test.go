package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/testclouds"
)

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type rule struct {
	Alert  string `json:"alert,omitempty"`
	Record string `json:"record,omitempty"`
	Expr   string `json:"expr"`
}

func alertRules(t *testing.T) []rule {
	var file ruleFile
	require.NoError(t, yaml.Unmarshal([]byte(readDeployFile(t, "chart", "alerts.yaml")), &file))
	return file.Groups[0].Rules
}

// dashboardRules returns each query of the dashboard as a recording rule.
func dashboardRules(t *testing.T) (rules []rule) {
	var dashboard struct{ Panels []struct{ Targets []rule } }
	require.NoError(t, json.Unmarshal([]byte(readDeployFile(t, "chart", "dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$job", "mooring", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, rule{Record: fmt.Sprint("query_", len(rules)), Expr: variables.Replace(target.Expr)})
		}
	}
	require.NotEmpty(t, rules)
	return rules
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
	require.NoError(t, err, "`make test` provides promtool\n%s", output)
}

func TestChartAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	const cases = "testdata/alerts_test.yaml"
	promtool(t, "test", "rules", cases)
	content, err := os.ReadFile(cases)
	require.NoError(t, err)
	for _, rule := range alertRules(t) {
		assert.Contains(t, string(content), `alertname="`+rule.Alert+`"`, "no case makes it fire")
	}
}

func TestChartDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	content, err := yaml.Marshal(ruleFile{[]ruleGroup{{"dashboard", dashboardRules(t)}}})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	promtool(t, "check", "rules", path)
}

func TestBrokenServicesAndWaitingNodesShowInTheMetrics(t *testing.T) {
	t.Parallel()
	s := newStage(t, testclouds.NewFake(t), "blue")
	setup := s.setup.WithArgs("--leader-elect=true")
	setup.Serve = true
	leader := s.Start(setup)
	node := s.join("node")
	s.AwaitEvent(harness.OnNode("node"), "Normal Synced")
	s.Register(harness.Node{Name: "ghost"})
	for _, name := range []string{"web", "edited"} {
		s.giveEndpoint(name)
		s.CreateService(s.lb(name))
		s.serves(name, node)
	}
	s.CreateService(s.lb("dead"))
	s.annotate("edited", "mooring.dev/network", "nowhere")
	s.CreateService(s.lb("refused", "mooring.dev/network", "nowhere"))
	s.Service("refused", harness.HasCondition("LoadBalancerReady", metav1.ConditionFalse))

	var page string
	s.Until("the metrics", func() error {
		page = s.Metrics(leader)
		for series, want := range map[string]float64{
			`mooring_services\{.*\}`:                                           4,
			`mooring_services\{reason="NoPods",state="down"\}`:                 1,
			`mooring_service_down\{.*\}`:                                       1,
			`mooring_service_down\{reason="NoPods",service_name="dead".*\}`:    1,
			`mooring_services\{reason="Serving",state="serving"\}`:             1,
			`mooring_services\{reason="UnknownNetwork",state="degraded"\}`:     1,
			`mooring_services\{reason="UnknownNetwork",state="refused"\}`:      1,
			`mooring_nodes_waiting`:                                            1,
			`mooring_build_info\{.*go_version="go.+",version=".+"\}`:           1,
			`node_controller_initial_node_sync_delay_seconds_count`:            1,
			`node_controller_cloud_provider_taint_removal_delay_seconds_count`: 1,
		} {
			if have := metricSum(t, page, series); have != want {
				return fmt.Errorf("%s is %v, not %v", series, have, want)
			}
		}
		return nil
	})
	assert.Positive(t, metricSum(t, page, `mooring_longest_wait_seconds\{kind="Node"\}`))
	assert.NotContains(t, s.Metrics(s.Start(setup)), "mooring_services", "a standby must not count them again")

	version := regexp.MustCompile(`mooring_build_info\{.*,(version=".+")\}`).FindStringSubmatch(page)[1]
	assert.Contains(t, leader.Log(), `"Starting Mooring" `+version)
	assert.NotContains(t, leader.Log(), "v0.0.0-master")

	for _, rule := range append(alertRules(t), dashboardRules(t)...) {
		assertQueryFitsMetrics(t, rule.Expr, page)
	}
}

// assertQueryFitsMetrics checks that each metric in the query is on the page, with each
// label that the query selects or groups by.
func assertQueryFitsMetrics(t *testing.T, query, page string) {
	t.Helper()
	selectors := regexp.MustCompile(`(\w+)\{job="mooring"([^}]*)\}`).FindAllStringSubmatch(query, -1)
	require.NotEmpty(t, selectors, query)
	for _, selector := range selectors {
		series := regexp.MustCompile(`(?m)^` + selector[1] + `[{ ].*`).FindString(page)
		assert.NotEmpty(t, series, "/metrics lacks %s", selector[1])
		labels := regexp.MustCompile(`"[^"]*"`).ReplaceAllString(selector[2], "")
		for _, grouping := range regexp.MustCompile(`by \((.*?)\)`).FindAllStringSubmatch(query, -1) {
			labels += " " + grouping[1]
		}
		for _, label := range regexp.MustCompile(`\w+`).FindAllString(labels, -1) {
			assert.Regexp(t, `[{,]`+label+`="`, series, query)
		}
	}
}
