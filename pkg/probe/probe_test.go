package probe

import (
	"bufio"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/cloud"
)

// serve runs a server on loopback that gives each connection to the function.
func serve(t *testing.T, handle func(net.Conn)) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer connection.Close()
				handle(connection)
			}()
		}
	}()
	return listener.Addr().String()
}

func web(t *testing.T, status int, withTLS bool) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if withTLS {
		server.StartTLS()
	} else {
		server.Start()
	}
	return server.Listener.Addr().String()
}

// relay passes on what the client sends, after the header.
func relay(t *testing.T, client net.Conn, from io.Reader, header, to string) {
	backend, err := new(net.Dialer).DialContext(t.Context(), "tcp", to)
	if err != nil {
		return
	}
	defer backend.Close()
	go func() { _, _ = io.Copy(backend, io.MultiReader(strings.NewReader(header), from)) }()
	_, _ = io.Copy(client, backend)
}

func sendingProxy(t *testing.T, to string) string {
	return serve(t, func(c net.Conn) { relay(t, c, c, "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n", to) })
}

func expectingProxy(t *testing.T, to string) string {
	return serve(t, func(c net.Conn) {
		incoming := bufio.NewReader(c)
		if start, _ := incoming.Peek(6); string(start) == "PROXY " {
			_, _ = incoming.ReadString('\n')
			relay(t, c, incoming, "", to)
		}
	})
}

func TestAProbeSaysWhatAConnectionShows(t *testing.T) {
	plain := web(t, http.StatusNotFound, false)
	secure := web(t, http.StatusOK, true)
	shut := httptest.NewServer(nil)
	shut.Close()
	ssh := serve(t, func(c net.Conn) { _, _ = io.WriteString(c, "SSH-2.0-test\r\n") })
	database := serve(t, func(c net.Conn) { _, _ = c.Read(make([]byte, 4096)) })

	for name, test := range map[string]struct {
		address string
		port    Port
		verdict cloud.Verdict
		says    string
	}{
		"HTTP":                   {plain, Port{}, cloud.Passed, "answers HTTP 404"},
		"TLS in the pods":        {secure, Port{}, cloud.Passed, "answers HTTP 200 over TLS"},
		"TLS on the listener":    {secure, Port{EndsTLS: true}, cloud.Passed, "answers HTTP 200 over TLS"},
		"a server that greets":   {ssh, Port{}, cloud.Passed, "answers at once"},
		"a database":             {database, Port{}, cloud.Doubted, "closes the connection after"},
		"no backend":             {web(t, http.StatusServiceUnavailable, false), Port{}, cloud.Failed, "HTTP 503"},
		"nothing listens":        {shut.Listener.Addr().String(), Port{}, cloud.Failed, "refuses the connection"},
		"nothing behind a proxy": {serve(t, func(net.Conn) {}), Port{}, cloud.Failed, "closes it before"},
		"a client that may not be admitted": {
			shut.Listener.Addr().String(), Port{Sources: []string{"192.0.2.0/24"}}, cloud.Failed, "admits only 192.0.2.0/24",
		},
		"PROXY at both ends": {
			sendingProxy(t, expectingProxy(t, plain)), Port{Proxy: cloud.ProxyV1}, cloud.Passed, "answers HTTP 404",
		},
		"PROXY at both ends, and an app that knows its host names": {
			sendingProxy(t, expectingProxy(t, web(t, http.StatusBadRequest, false))), Port{Proxy: cloud.ProxyV1},
			cloud.Doubted, "do not know this host name",
		},
		"only the load balancer": {sendingProxy(t, plain), Port{Proxy: cloud.ProxyV1}, cloud.Failed, "not to expect one"},
		"only the pods":          {expectingProxy(t, plain), Port{}, cloud.Failed, "the pods expect one"},
		"only the pods, in TLS":  {expectingProxy(t, secure), Port{}, cloud.Failed, "the pods expect one"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.port.Address = netip.MustParseAddrPort(test.address)
			finding := Run(t.Context(), test.port)
			assert.Equal(t, test.verdict, finding.Verdict, finding.Detail)
			assert.Contains(t, finding.Detail+finding.Fix, test.says)
			assert.Equal(t, test.verdict == cloud.Passed, finding.Fix == "")
		})
	}
}
