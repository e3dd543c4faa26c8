// Package webhook is the admission webhook that prepares new pods for safe rollouts, and holds
// leaving Nodes. Every replica serves it. It needs no cloud call and no leader.
package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/rollout"
)

// Name is that of the MutatingWebhookConfiguration, and of its Service in kube-system.
const Name = rollout.WebhookName

const (
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 16 << 10
	// drainDelay is how long the API server may still call a replica that is stopping.
	drainDelay = 3 * time.Second
)

// Webhook is a running server.
type Webhook struct {
	planner *loadbalancer.Planner
	client  kubernetes.Interface
	// services returns a filled cache. The first call starts it, so a cluster that has no
	// labelled namespace spends no memory on it.
	services func(context.Context) (corelisters.ServiceLister, error)
	stopped  chan struct{}
}

// Start serves on HOST:PORT or, with no host, on the pod's address once it has one. It returns
// once the API server has been told to trust this replica. The factory must be the webhook's
// own. The server stops shortly after the context ends.
func Start(
	ctx context.Context, address string, client kubernetes.Interface, factory informers.SharedInformerFactory,
	planner *loadbalancer.Planner,
) (*Webhook, error) {
	certificate, err := newCertificate()
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	w := &Webhook{
		planner:  planner,
		client:   client,
		services: lazyServices(serving, factory),
		stopped:  make(chan struct{}),
	}
	server := w.newServer(certificate)
	server.Handler = closingAfter(ctx, server.Handler)
	err = listen(ctx, address, client, func(listener net.Listener) {
		err := server.ServeTLS(listener, "", "")
		if !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			klog.ErrorS(err, "Stopped serving the rollout webhook")
		}
	})
	if err != nil {
		stop()
		return nil, err
	}
	context.AfterFunc(ctx, func() {
		defer close(w.stopped)
		defer stop()
		time.Sleep(drainDelay)
		finishing, cancel := context.WithTimeout(serving, maxWait)
		defer cancel()
		_ = server.Shutdown(finishing) // The process is about to exit.
	})
	return w, keepTrusted(ctx, client, certificate)
}

func (w *Webhook) newServer(certificate tls.Certificate) *http.Server {
	reader := newReviewReader()
	mux := http.NewServeMux()
	mux.Handle("POST /pods", admit(reader, w.addGateAndDelay, addServerIDs))
	mux.Handle("POST /pods/gate", admit(reader, w.addGate))
	mux.Handle("POST /pods/quic", admit(reader, addServerIDs))
	mux.Handle("POST /services/class", giveClass(reader, w.planner))
	mux.Handle("POST /services/warn", warnOfServices(reader, w.planner))
	w.handleHolds(mux, reader)
	// Without HTTP/2, the limit on connections is also one on requests.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Server{
		Handler:        mux,
		Protocols:      &protocols,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   requestTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		TLSConfig:      &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
	}
}

// closingAfter ends each connection with its next answer, once the context has ended. The API server would go on
// using them, and does not repeat a request that meets one as it closes.
func closingAfter(ctx context.Context, handler http.Handler) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		if ctx.Err() != nil {
			out.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(out, in)
	}
}

// Wait returns once the server has stopped.
func (w *Webhook) Wait() { <-w.stopped }

func lazyServices(
	serving context.Context, factory informers.SharedInformerFactory,
) func(context.Context) (corelisters.ServiceLister, error) {
	services := factory.Core().V1().Services()
	start := sync.OnceFunc(func() { go services.Informer().RunWithContext(serving) })
	return func(ctx context.Context) (corelisters.ServiceLister, error) {
		start()
		if !services.Informer().HasSynced() && !cache.WaitForCacheSync(ctx.Done(), services.Informer().HasSynced) {
			return nil, errors.New("the Services have not been listed yet")
		}
		return services.Lister(), nil
	}
}
