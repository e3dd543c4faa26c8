package webhook

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/pkg/loadbalancer"
)

func TestWarningsFitWhatTheAPIServerPassesOn(t *testing.T) {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	preview := loadbalancer.Preview{Refusals: []cloud.Warning{{Message: "line\nbreak"}}}
	for range 20 {
		preview.Warnings = append(preview.Warnings, cloud.Warning{Message: strings.Repeat("x", 500)})
	}
	warnings := warningsFor(service, preview)
	assert.Equal(t, `Mooring will refuse Service shop/web: line\nbreak`, warnings[0])
	assert.Less(t, len(strings.Join(warnings, "")), 4096)
	assert.Contains(t, warnings[len(warnings)-1], "has 13 more findings")
}
