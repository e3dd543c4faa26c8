package manifest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const (
	web     = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\nspec:\n  type: LoadBalancer\n"
	webJSON = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}`
)

// read returns the names of the Services, and all faults.
func read(text string) (names string, faults error) {
	var found []string
	for _, item := range Read(Stdin, strings.NewReader(text)) {
		if item.Service != nil {
			found = append(found, item.Service.Name)
		}
		faults = errors.Join(append(item.Faults, faults)...)
	}
	return strings.Join(found, " "), faults
}

func TestServicesAreFoundInWhatPeopleHave(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(web)
	require.NoError(t, err)
	for name, test := range map[string]struct{ text, want string }{
		"nothing":            {"\n", ""},
		"empty documents":    {"---\n# nothing\n---\n" + web + "---\n---\n", "web"},
		"CRLF and a BOM":     {"\ufeff" + strings.ReplaceAll(web+"---\n"+web, "\n", "\r\n"), "web web"},
		"UTF-16":             {utf16, "web"},
		"a comment on ---":   {web + "--- # next\n" + web, "web web"},
		"quotes":             {strings.Replace(web, "kind: Service", `"kind": 'Service'`, 1), "web"},
		"flow style":         {"{apiVersion: v1, kind: Service, metadata: {name: web}}", "web"},
		"JSON, with tabs":    {strings.ReplaceAll(webJSON, ", ", ",\n\t"), "web"},
		"a stream of JSON":   {webJSON + "\n" + webJSON, "web web"},
		"an array":           {"[" + webJSON + ", 7, null]", "web"},
		"a List in a List":   {`{"kind": "List", "items": [{"kind": "List", "items": [` + webJSON + `]}]}`, "web"},
		"a ServiceList":      {"kind: ServiceList\nitems:\n- metadata: {name: web}\n", "web"},
		"anchors":            {"kind: Service\nmetadata: {name: web, labels: &l {a: b}}\nspec: {selector: *l}\n", "web"},
		"Knative":            {"apiVersion: serving.knative.dev/v1\nkind: Service\nspec: {template: {}}\n", ""},
		"a mention":          {"kind: Kustomization\npatches:\n- target: {kind: Service}\n", ""},
		"foreign documents":  {"just text\n---\n- a\n---\n{{ broken\n---\nkind: ServiceAccount\n---\n" + web, "web"},
		"what kubectl saves": {web + "status:\n  loadBalancer:\n    ingress: [{ip: 192.0.2.1}]\n", "web"},
	} {
		names, faults := read(test.text)
		assert.Equal(t, test.want, names, name)
		assert.NoError(t, faults, name)
	}
}

func TestFaultsNameTheirCause(t *testing.T) {
	bomb := web + "a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a,", 2000) + "]\n"
	for want, text := range map[string]string{
		"document 2: ":                 web + "---\n" + web + " ports: [",
		"looks like a template":        web + "  {{- if .Values.x }}\n  ports: []\n",
		`unknown field "spec.Ports"`:   web + "  Ports: []\n",
		`spec.type is "Loadbalancer"`:  strings.Replace(web, "LoadBalancer", "Loadbalancer", 1),
		"annotation ttl is read as 60": strings.Replace(web, "name: web", "annotations: {ttl: 60}", 1),
		"spec.ports.port":              web + "  ports: [{port: http}]\n",
		"with its aliases expanded":    bomb,
		"lists within lists":           strings.Repeat("[", 20) + webJSON + strings.Repeat("]", 20),
		"limit of 64 MiB":              strings.Repeat("#", maxFileMiB<<20+1),
	} {
		_, faults := read(text)
		assert.ErrorContains(t, faults, want)
	}
}

func TestAFaultDoesNotHideTheNextService(t *testing.T) {
	names, faults := read(web + " ports: [\n---\n" + web)
	assert.Equal(t, "web", names)
	assert.Error(t, faults)
}

func TestEachServiceNamesItsFile(t *testing.T) {
	folder := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": "---\n# Source: shop/templates/service.yaml\n" + web, "deep/b.YML": web, "c.json": webJSON,
		".git/d.yaml": web, "README.md": web,
	} {
		path := filepath.Join(folder, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	t.Chdir(folder)
	var files []string
	for _, item := range Read(".", nil) {
		files = append(files, item.File)
	}
	assert.Equal(t, []string{"shop/templates/service.yaml (a.yaml)", "c.json", "deep/b.YML"}, files)
}
