package discovery

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/ebbgate/ebbgate/config"
)

// watchDuration is the timeoutSeconds parameter of each watch request. When nothing changes, a watch
// that ends on time shows that the API server is still responsive.
const watchDuration = 20 * time.Second

// kubernetesSource lists and then watches a Service's EndpointSlices. It uses client-go only for
// credentials and transport, because the typed clients would link every API group into the binary.
type kubernetesSource struct{ *config.KubernetesSource }

// apiServer is a client for the EndpointSlices of one Service.
type apiServer struct {
	client    *http.Client
	slicesURL *url.URL
	namespace string
	service   string
}

// disableKlog discards client-go's log, which has its own format. No information is lost, because
// client-go also returns the relevant failures as errors.
var disableKlog = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// newAPIServer returns a client for source. It reads files but does not use the network. Without a
// kubeconfig, clientcmd uses the pod's service account, and reloads the token when the kubelet rotates
// it.
func newAPIServer(source *config.KubernetesSource) (*apiServer, error) {
	disableKlog()
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: source.Kubeconfig},
		&clientcmd.ConfigOverrides{CurrentContext: source.Context})
	settings, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("found no cluster; run in a pod with a service account token, or give a kubeconfig that names one")
	}
	if err != nil {
		return nil, err
	}
	settings.UserAgent = "ebbgate"
	namespace, _, namespaceErr := loader.Namespace()
	baseURL, _, urlErr := rest.DefaultServerUrlFor(settings)
	client, clientErr := rest.HTTPClientFor(settings)
	if err := cmp.Or(namespaceErr, urlErr, clientErr); err != nil {
		return nil, err
	}
	namespace = cmp.Or(source.Namespace, namespace)
	slicesURL := baseURL.JoinPath("apis/discovery.k8s.io/v1/namespaces", namespace, "endpointslices")
	return &apiServer{client, slicesURL, namespace, source.Service}, nil
}

func (k kubernetesSource) watch(ctx context.Context, yield func(result)) error {
	err := k.listAndWatch(ctx, yield)
	if errors.Is(err, context.DeadlineExceeded) {
		return errRequestTimeout
	}
	return err
}

func (k kubernetesSource) listAndWatch(ctx context.Context, yield func(result)) error {
	server, err := newAPIServer(k.KubernetesSource)
	if err != nil {
		return err
	}
	cache, err := server.list(ctx)
	if err != nil {
		return err
	}
	publish := func() error {
		// The controller keeps an empty slice for a Service that has no pods.
		if len(cache.slices) == 0 {
			yield(result{serviceMissingErr: fmt.Errorf(`found no EndpointSlice of the Service %q in the namespace %q; check "service" and "namespace"`, k.Service, server.namespace)})
			return nil
		}
		entries, err := cache.listEntries(k.Port)
		if err == nil {
			yield(result{entries: entries})
		}
		return err
	}
	for err == nil {
		if err = publish(); err == nil {
			err = server.watch(ctx, cache, publish)
		}
	}
	return err
}

func (s *apiServer) list(ctx context.Context) (*sliceCache, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := s.get(ctx, url.Values{})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var list struct {
		Metadata metadata
		Items    []endpointSlice
	}
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return nil, err
	}
	cache := &sliceCache{version: list.Metadata.ResourceVersion, slices: make(map[string]endpointSlice)}
	for _, slice := range list.Items {
		cache.slices[slice.Metadata.Name] = slice
	}
	return cache, nil
}

// watch updates cache for one watchDuration, and calls publish after each batch of events.
func (s *apiServer) watch(ctx context.Context, cache *sliceCache, publish func() error) error {
	ctx, cancel := context.WithTimeout(ctx, watchDuration+requestTimeout)
	defer cancel()
	start := time.Now()
	body, err := s.get(ctx, url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {cache.version},
		"timeoutSeconds": {strconv.Itoa(int(watchDuration.Seconds()))},
	})
	if err != nil {
		return err
	}
	defer body.Close()

	events := make(chan watchEvent, 256) // events that arrive during one publish are batched into the next
	var decodeErr error
	go func() {
		defer close(events)
		decodeErr = decodeEvents(ctx, body, events)
	}()
	for e := range events {
		if err = cache.apply(e); err == nil && len(events) == 0 {
			err = publish()
		}
		if err != nil {
			return err
		}
	}
	switch {
	case !errors.Is(decodeErr, io.EOF):
		return fmt.Errorf("read watch events: %w", decodeErr)
	case time.Since(start) < time.Second: // a watch this short does not confirm the list, and must not be reopened in a tight loop
		return errors.New("the API server ended the watch in less than 1s")
	}
	return nil
}

func decodeEvents(ctx context.Context, body io.Reader, events chan<- watchEvent) error {
	for decoder := json.NewDecoder(body); ; {
		var e watchEvent
		if err := decoder.Decode(&e); err != nil {
			return err
		}
		select {
		case events <- e:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *apiServer) get(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	query.Set("labelSelector", "kubernetes.io/service-name="+s.service)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.slicesURL.String()+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	response, err := s.client.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, urlErr.Err // omit the long URL
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var status struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 4<<10)).Decode(&status) // an error page from a proxy has no message
	return nil, fmt.Errorf("the API server returned status %d: %s", response.StatusCode, cmp.Or(status.Message, http.StatusText(response.StatusCode)))
}
