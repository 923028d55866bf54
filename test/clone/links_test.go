package clone

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	code        = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksBetweenPagesLeadSomewhere(t *testing.T) {
	prose := func(path string) string { return code.ReplaceAllString(read(t, path), "") }
	pages, _ := filepath.Glob(root + "/docs/*.md")
	checked := 0
	for _, page := range append(pages, root+"/README.md") {
		for _, match := range link.FindAllStringSubmatch(prose(page), -1) {
			checked++
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(prose(target)), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
	if checked < len(pages) {
		t.Errorf("only %d links were found in %d pages", checked, len(pages))
	}
}
