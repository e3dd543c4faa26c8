package describe

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/health"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/pods"
	"mooring.dev/mooring/pkg/render"
)

// steps are in the order in which a request meets them. The probe's connection goes through all.
var steps = []cloud.Step{
	cloud.StepAddress, cloud.StepRoute, cloud.StepNetworkACL, cloud.StepFirewall, cloud.StepListener,
	cloud.StepCertificate, cloud.StepTargets, cloud.StepEndpoints, cloud.StepConnection,
}

// walk follows the path from a client to the pods of one Service.
type walk struct {
	*Describer
	service *corev1.Service
	view    *Service
	// plan is nil if the cloud is out of reach, or the Service is not Mooring's.
	plan *loadbalancer.ServicePlan
	// slices are the Service's EndpointSlices, and emptyPorts its ports without a ready endpoint.
	slices     []*pods.Slice
	emptyPorts []corev1.ServicePort

	findings []cloud.PathFinding
}

// walkPath sets the view's Path and Broken, once its other parts have been read.
func (d *Describer) walkPath(
	ctx context.Context, service *corev1.Service, plan *loadbalancer.ServicePlan, view *Service,
) {
	w := &walk{Describer: d, service: service, view: view, plan: plan}
	// A port without endpoints fails its health checks too, so the endpoints are judged first.
	w.endpoints(ctx)
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer && w.address() {
		w.loadBalancer(ctx)
		if d.Probe {
			w.connect(ctx)
		}
	}

	slices.SortStableFunc(w.findings, func(a, b cloud.PathFinding) int {
		return slices.Index(steps, a.Step) - slices.Index(steps, b.Step)
	})
	view.Path = w.findings
	if i := slices.IndexFunc(w.findings, isFault); i >= 0 {
		view.Broken = &w.findings[i]
	}
}

func isFault(finding cloud.PathFinding) bool { return finding.Verdict == cloud.Failed }

func (w *walk) add(step cloud.Step, verdict cloud.Verdict, fix, format string, args ...any) {
	finding := cloud.PathFinding{Step: step, Verdict: verdict, Detail: fmt.Sprintf(format, args...), Fix: fix}
	// Ports often share a fault.
	if !slices.Contains(w.findings, finding) {
		w.findings = append(w.findings, finding)
	}
}

func (w *walk) addVerdict(step cloud.Step, verdict health.Verdict) {
	grade := cloud.Doubted
	if verdict.Status == metav1.ConditionFalse {
		grade = cloud.Failed
	}
	w.add(step, grade, verdict.Fix, "%s", verdict.Cause)
}

func (w *walk) untested(step cloud.Step, err error) { w.add(step, cloud.Untested, "", "%v", err) }

// printBroken is what a description begins with.
func (s *Service) printBroken(page *render.Page) {
	if s.Broken != nil {
		rows := [][]string{{"Broken:", fmt.Sprintf("%s: %s", s.Broken.Step, s.Broken.Detail)}}
		if s.Broken.Fix != "" {
			rows = append(rows, []string{"Fix:", s.Broken.Fix})
		}
		page.Table("", rows...)
		page.Line("")
		return
	}
	has := func(match func(cloud.PathFinding) bool) bool { return slices.ContainsFunc(s.Path, match) }
	text := "No step of the path is broken."
	switch {
	case has(func(f cloud.PathFinding) bool { return f.Verdict == cloud.Doubted }):
		text = "No step of the path is surely broken, but see its warnings."
	case has(func(f cloud.PathFinding) bool { return f.Verdict == cloud.Untested }):
		text = "No step of the path is broken, of those that could be tested."
	}
	if len(s.Addresses) > 0 && !has(func(f cloud.PathFinding) bool { return f.Step == cloud.StepConnection }) {
		text += " Add --probe to connect to its ports too."
	}
	page.Line("%s", text)
	page.Line("")
}

func (s *Service) printPath(page *render.Page) {
	page.Heading("Path from a client to the pods:")
	var rows [][]string
	for _, finding := range s.Path {
		rows = append(rows, []string{string(finding.Verdict), string(finding.Step), finding.Detail})
		if finding.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + finding.Fix})
		}
	}
	page.Table("  ", rows...)
}

// repairFix says what becomes of something that Mooring should have made.
func (w *walk) repairFix() string {
	if w.plan.Err != nil {
		return "Mooring repairs that once this is put right: " + cloud.Explain(w.plan.Err).Message
	}
	return fmt.Sprintf("Mooring repairs that within %s if it runs (see `mooring status`), "+
		"or at once if you edit any annotation of the Service", w.Core.Settings.DriftInterval.Round(time.Second))
}
