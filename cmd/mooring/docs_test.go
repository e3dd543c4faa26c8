package main

//go:generate go test -vet=off -run TestGeneratedDocs . -update

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mooring.dev/mooring/pkg/cli"
	"mooring.dev/mooring/pkg/config"
	"mooring.dev/mooring/pkg/loadbalancer"
)

const root = "../.."

var update = flag.Bool("update", false, "rewrite the generated parts of the docs")

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// pages maps the path of each page of the manual to its text.
func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*/*.md"} {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		require.NoError(t, err)
		for _, path := range paths {
			texts[path] = read(t, path)
		}
	}
	return texts
}

// inSource returns the pattern's first group wherever it matches the product's code.
func inSource(t *testing.T, pattern string) []string {
	var found []string
	search := regexp.MustCompile(pattern)
	for _, folder := range []string{"cloud", "pkg", "providers"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(root, folder), func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				for _, match := range search.FindAllStringSubmatch(read(t, path), -1) {
					found = append(found, match[1])
				}
			}
			return err
		}))
	}
	require.NotEmpty(t, found)
	return found
}

func TestGeneratedDocs(t *testing.T) {
	tables := map[string]string{"common annotations": loadbalancer.Annotations.Markdown(), "common settings": config.Reference(nil)}
	for _, driver := range drivers() {
		tables[string(driver.Provider())+" annotations"] = driver.Annotations().Markdown()
		tables[string(driver.Provider())+" settings"] = config.Reference(driver)
	}
	marked := regexp.MustCompile(`(?s)<!-- generated: (.*?) -->\n.*?<!-- end generated -->`)
	for path, text := range pages(t) {
		wanted := marked.ReplaceAllStringFunc(text, func(part string) string {
			name := marked.FindStringSubmatch(part)[1]
			table, known := tables[name]
			require.True(t, known, "%s: table %q is unknown, or stands twice", path, name)
			delete(tables, name)
			return "<!-- generated: " + name + " -->\n" + table + "<!-- end generated -->"
		})
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(wanted), 0o644))
		} else {
			assert.Equal(t, wanted, text, "%s is stale: run `make generate`", path)
		}
	}
	assert.Empty(t, tables, "these tables are on no page")
}

func TestConfigExamplesLoad(t *testing.T) {
	example := regexp.MustCompile("(?s)```(?:yaml\n((?:#[^\n]*\n)*provider:.*?)|ini\n(.*?))```")
	examples := 0
	for page, text := range pages(t) {
		for _, match := range example.FindAllStringSubmatch(text, -1) {
			source := config.Source{Path: filepath.Join(t.TempDir(), "config"), Getenv: func(string) string { return "" }}
			if match[2] != "" {
				source.Provider = "aws"
			}
			require.NoError(t, os.WriteFile(source.Path, []byte(match[1]+match[2]), 0o600))
			_, err := config.Load(source, drivers())
			assert.NoError(t, err, page)
			examples++
		}
	}
	require.Positive(t, examples)
}

func TestAnnotationsInExamplesExist(t *testing.T) {
	// Package rollout reads these from pods, so no table of a Service's annotations has them.
	onPods := []string{"mooring.dev/services", "mooring.dev/pre-stop"}
	example := regexp.MustCompile(`(?m)^ *((?:mooring\.dev|service\.beta\.kubernetes\.io)/[\w.-]+): `)
	examples := 0
	for page, text := range pages(t) {
		for _, match := range example.FindAllStringSubmatch(text, -1) {
			key := match[1]
			declared := loadbalancer.Annotations.Declares(key) || slices.Contains(onPods, key)
			for _, driver := range drivers() {
				declared = declared || driver.Annotations().Declares(key)
			}
			assert.True(t, declared, "%s: no annotation is named %s", page, key)
			examples++
		}
	}
	require.Positive(t, examples)
}

func TestCommandExamplesParse(t *testing.T) {
	example := regexp.MustCompile(`(?m)(?:^ *(?:\$ )?(?:bin/)?|` + "`" + `)mooring ([a-z]+[^\n#|>` + "`" + `]*)`)
	examples := 0
	for page, text := range pages(t) {
		for _, match := range example.FindAllStringSubmatch(text, -1) {
			top, err := cli.NewCommand(t.Context(), cli.Program{Drivers: drivers})
			require.NoError(t, err)
			top.InitDefaultCompletionCmd()
			command, args, err := top.Find(strings.Fields(match[1]))
			if assert.NoError(t, err, "%s: %s", page, match[0]) {
				command.InitDefaultHelpFlag()
				assert.NoError(t, command.ParseFlags(args), "%s: %s", page, match[0])
			}
			examples++
		}
	}
	require.Positive(t, examples)
}

// anchorsOf returns the anchors that GitHub gives to a page's headings.
func anchorsOf(text string) []string {
	codeBlock := regexp.MustCompile("(?s)```.*?```")
	heading := regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation := regexp.MustCompile(`[^\w -]`)

	var anchors []string
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestLinksLeadSomewhere(t *testing.T) {
	relativeLink := regexp.MustCompile(`\]\(([^):]+)\)`)
	texts := pages(t)
	for page, text := range texts {
		for _, match := range relativeLink.FindAllStringSubmatch(text, -1) {
			path, anchor, hasAnchor := strings.Cut(match[1], "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, page) && hasAnchor {
				assert.Contains(t, anchorsOf(texts[target]), anchor, "%s links to %s", page, match[1])
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, filepath.Join(root, "README.md"))
	for page := range pages(t) {
		path, err := filepath.Rel(root, page)
		require.NoError(t, err)
		if path != "README.md" {
			assert.True(t, strings.Contains(readme, "("+filepath.ToSlash(path)+")"), "the README lacks %s", path)
		}
	}
}

func TestPagesNamedInCodeExist(t *testing.T) {
	mention := regexp.MustCompile(`\bdocs/[\w/-]+\.md`)
	check := func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		for _, page := range mention.FindAllString(read(t, path), -1) {
			assert.FileExists(t, filepath.Join(root, page), "named in %s", path)
		}
		return nil
	}
	for _, folder := range []string{".ci", "cloud", "cmd", "deploy", "e2e", "hack", "pkg", "providers"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(root, folder), check))
	}
}

func TestManualNamesTheChartsVersion(t *testing.T) {
	chart := read(t, filepath.Join(root, "deploy", "chart", "Chart.yaml"))
	match := regexp.MustCompile(`(?m)^appVersion: v(.+)$`).FindStringSubmatch(chart)
	require.NotNil(t, match)
	for _, page := range []string{"README.md", "CHANGELOG.md", "docs/guides/install.md"} {
		assert.True(t, strings.Contains(read(t, filepath.Join(root, page)), match[1]), "%s lacks %s", page, match[1])
	}
}

func TestEveryReasonAndMetricIsDocumented(t *testing.T) {
	for page, pattern := range map[string]string{"events.md": `Reason += "(\w+)"`, "metrics.md": `Name: +"(mooring_\w+)"`} {
		text := read(t, filepath.Join(root, "docs", "reference", page))
		for _, name := range inSource(t, pattern) {
			assert.True(t, strings.Contains(text, "`"+name+"`"), "%s lacks %s", page, name)
		}
	}
}
