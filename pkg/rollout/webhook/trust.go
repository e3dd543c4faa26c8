package webhook

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	registrationinformers "k8s.io/client-go/informers/admissionregistration/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/pkg/loop"
	"mooring.dev/mooring/pkg/report"
)

// maxTrusted bounds a caBundle. The oldest certificate goes first; if its replica is
// still running, that adds it again.
const maxTrusted = 16

// configurationAPI is the client of one kind of webhook configuration.
type configurationAPI[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (*T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*T, error)
}

// configuration is the MutatingWebhookConfiguration or the ValidatingWebhookConfiguration.
type configuration[T any] struct {
	name     string
	api      configurationAPI[T]
	informer cache.SharedInformer
}

// bundles is the part that both kinds have in common, and that is patched.
type bundles struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Webhooks []struct {
		Name         string `json:"name"`
		ClientConfig struct {
			CABundle []byte `json:"caBundle"`
		} `json:"clientConfig"`
	} `json:"webhooks"`
}

// keepTrusted adds the certificate to each webhook's caBundle now, and again whenever that is
// replaced. Standbys make this write too. It is conditional, so they cannot undo each other's.
func keepTrusted(ctx context.Context, client kubernetes.Interface, certificate tls.Certificate) error {
	mutating := configuration[registrationv1.MutatingWebhookConfiguration]{
		name:     Name,
		api:      client.AdmissionregistrationV1().MutatingWebhookConfigurations(),
		informer: registrationinformers.NewFilteredMutatingWebhookConfigurationInformer(client, 0, nil, named(Name)),
	}
	if err := mutating.keepTrusting(ctx, certificate.Leaf); err != nil {
		return fmt.Errorf("add its certificate to MutatingWebhookConfiguration %s: %w", Name, err)
	}

	validating := configuration[registrationv1.ValidatingWebhookConfiguration]{
		name: WarningsName,
		api:  client.AdmissionregistrationV1().ValidatingWebhookConfigurations(),
		informer: registrationinformers.NewFilteredValidatingWebhookConfigurationInformer(
			client, 0, nil, named(WarningsName)),
	}
	err := validating.keepTrusting(ctx, certificate.Leaf)
	if apierrors.IsForbidden(err) {
		klog.InfoS("kubectl will show no warnings for Services, because RBAC does not allow their webhook", "err", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("add its certificate to ValidatingWebhookConfiguration %s: %w", WarningsName, err)
	}
	return nil
}

func named(name string) func(*metav1.ListOptions) {
	return func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
	}
}

func (c configuration[T]) keepTrusting(ctx context.Context, certificate *x509.Certificate) error {
	ensure := func(ctx context.Context, _ string) error {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error { return c.trust(ctx, certificate) })
	}
	if err := ensure(ctx, c.name); err != nil {
		return err
	}
	queue := loop.New("certificate-of-"+c.name, ensure)
	if err := loop.Watch(c.informer, func(_, _ *T) { queue.Add(c.name) }); err != nil {
		return err
	}
	go c.informer.RunWithContext(ctx)
	go queue.Run(ctx, 1)
	return nil
}

func (c configuration[T]) trust(ctx context.Context, certificate *x509.Certificate) error {
	current, err := c.api.Get(ctx, c.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// Helm creates it after the Deployment, if at all.
		return nil
	}
	if err != nil {
		return err
	}
	whole, err := json.Marshal(current)
	if err != nil {
		return err
	}
	var patch bundles
	if err := json.Unmarshal(whole, &patch); err != nil {
		return err
	}
	changed, err := patch.add(certificate)
	if err != nil || !changed {
		return err
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: report.FieldManager}
	_, err = c.api.Patch(ctx, c.name, types.StrategicMergePatchType, body, options)
	return err
}

// add puts the certificate in each bundle that lacks it.
func (b *bundles) add(certificate *x509.Certificate) (changed bool, err error) {
	for i := range b.Webhooks {
		bundle := &b.Webhooks[i].ClientConfig.CABundle
		// An empty or broken bundle is replaced.
		trusted, _ := certutil.ParseCertsPEM(*bundle)
		if slices.ContainsFunc(trusted, certificate.Equal) {
			continue
		}
		trusted = append(trusted, certificate)
		if len(trusted) > maxTrusted {
			trusted = trusted[len(trusted)-maxTrusted:]
		}
		*bundle, err = certutil.EncodeCertificates(trusted...)
		if err != nil {
			return false, err
		}
		changed = true
	}
	return changed, nil
}
