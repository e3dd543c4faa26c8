package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/lbc"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/manifest"
	"mooring.dev/mooring/pkg/render"
)

// neverKnownOffline holds for every Service.
var neverKnownOffline = []string{
	"whether a Service has a load balancer already: each is judged as new, and a live one keeps its kind",
	"the account's subnets, quotas and permissions, and the cluster's Nodes and pods",
	"the rest of the API server's own validation",
}

// ManifestReport is what would become of the Services in some manifests.
type ManifestReport struct {
	// Services leave out those that ask for no load balancer and have no fault.
	Services   []CheckedService `json:"services"`
	Unreadable []UnreadableFile `json:"unreadable,omitempty"`
	// Refused counts Services, and OtherTypes those that are left out.
	Refused    int `json:"refused"`
	OtherTypes int `json:"otherTypes"`
	// Unknown is what cannot be known of any Service offline.
	Unknown []string `json:"unknown"`
}

// CheckedService is one Service of a manifest.
type CheckedService struct {
	File string `json:"file"`
	// Service is NAMESPACE/NAME.
	Service string `json:"service"`
	loadbalancer.Preview
}

// UnreadableFile is a file, or a document in one, that may hold a Service and could not be read.
type UnreadableFile struct {
	File  string `json:"file"`
	Error string `json:"error"`
}

// Defaults are what would be added to a Service on its way into the cluster.
type Defaults struct {
	// Namespace is for those that name none. It may be empty.
	Namespace string
	// ClassWebhook means that the chart's webhook gives a class to those that have none.
	ClassWebhook bool
}

// Manifests checks Services with the controller's own parsing and policy, and no call.
func Manifests(settings *config.Config, items []manifest.Item, defaults Defaults) (*ManifestReport, error) {
	driver, ok := settings.Driver.(cloud.OfflineDriver)
	if !ok {
		return nil, fmt.Errorf("provider %s cannot check Services offline", settings.Provider)
	}
	backend := driver.Offline()
	planner := &loadbalancer.Planner{
		Settings: settings,
		Cluster:  cloud.Cluster{ID: cmp.Or(settings.ClusterID, "offline")},
		Backend:  backend,
		Handover: lbc.New(backend, nil, nil),
	}

	report := &ManifestReport{Services: []CheckedService{}, Unknown: slices.Clone(neverKnownOffline)}
	guessedNamespace := false
	for _, item := range items {
		if item.Service == nil {
			report.addUnreadable(item)
			continue
		}
		if item.Service.Spec.Type != corev1.ServiceTypeLoadBalancer && len(item.Faults) == 0 {
			report.OtherTypes++
			continue
		}
		if item.Service.Namespace == "" && defaults.Namespace == "" {
			guessedNamespace = true
		}
		item.Service.Namespace = cmp.Or(item.Service.Namespace, defaults.Namespace, metav1.NamespaceDefault)
		// An export has one, and the API server drops it from a new Service.
		item.Service.Status = corev1.ServiceStatus{}
		if defaults.ClassWebhook && item.Service.Spec.LoadBalancerClass == nil {
			item.Service.Spec.LoadBalancerClass = lo.EmptyableToPtr(planner.DefaultClass(item.Service.Annotations))
		}
		report.addService(planner, item)
	}
	if guessedNamespace && (len(settings.Networks) > 0 || len(settings.Policy.Restricted()) > 0) {
		report.Unknown = append(report.Unknown,
			"the namespace of a Service that names none, which decides its networks and policy: give it with -n")
	}
	if settings.ServicesOnly && !defaults.ClassWebhook {
		report.Unknown = append(report.Unknown,
			"whether the chart's classWebhook gives Mooring the Services without a class: if so, add --class-webhook")
	}
	return report, nil
}

func (r *ManifestReport) addUnreadable(item manifest.Item) {
	for _, fault := range item.Faults {
		r.Unreadable = append(r.Unreadable, UnreadableFile{File: item.File, Error: fault.Error()})
	}
}

func (r *ManifestReport) addService(planner *loadbalancer.Planner, item manifest.Item) {
	checked := CheckedService{File: item.File, Service: loadbalancer.Identify(item.Service).String()}
	for _, fault := range item.Faults {
		checked.Refusals = append(checked.Refusals, cloud.Warnf(cloud.InvalidSetting, "%v", fault))
	}
	// What is left of a Service that could not be read whole would mislead.
	if len(item.Faults) == 0 {
		checked.Preview = planner.Preview(item.Service)
	}
	if len(checked.Refusals) > 0 {
		r.Refused++
	}
	r.Services = append(r.Services, checked)
}

// Page lays the report out for people.
func (r *ManifestReport) Page() *render.Page {
	var page render.Page
	warnings := 0
	for _, service := range r.Services {
		page.Line("%s: Service %s: %s", service.File, service.Service, service.verdict())
		page.Table("  ", service.rows()...)
		warnings += len(service.Warnings)
	}
	for _, file := range r.Unreadable {
		page.Line("%s: cannot be read: %s", file.File, file.Error)
	}

	page.Heading("%s checked: %d refused, %s. %d more ask for no load balancer.",
		render.Count(len(r.Services), "Service"), r.Refused, render.Count(warnings, "warning"), r.OtherTypes)
	if len(r.Services) > 0 {
		page.Line("Not known offline:")
		for _, question := range r.Unknown {
			page.Line("  - %s", question)
		}
	}
	return &page
}

func (s CheckedService) verdict() string {
	switch {
	case s.LeftTo != "":
		return "left to " + s.LeftTo
	case s.Kind == "" && len(s.Refusals) > 0:
		return "REFUSED"
	case len(s.Refusals) > 0:
		return "REFUSED; it asks for " + s.Summary()
	default:
		return "gets " + s.Summary()
	}
}

func (s CheckedService) rows() [][]string {
	var rows [][]string
	for _, refusal := range s.Refusals {
		rows = append(rows, []string{"refused", refusal.Message})
	}
	for _, warning := range s.Warnings {
		rows = append(rows, []string{"warning", warning.Message})
	}
	for _, question := range s.Unknown {
		rows = append(rows, []string{"not known", question})
	}
	return rows
}
