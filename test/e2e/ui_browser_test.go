//go:build external

package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/internal/harness"
)

var screenshots = flag.String("screenshots", "", "`folder` in which the browser test saves each page, light and dark, wide and narrow")

type browser struct {
	*story
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) context.Context {
	var path string
	for _, name := range []string{"google-chrome", "chromium-browser", "chromium"} {
		if found, err := exec.LookPath(name); err == nil {
			path = found
		}
	}
	if path == "" {
		t.Fatal("this test needs chromium on PATH (Debian: apt-get install chromium)")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(harness.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Chromium does not start as root with its sandbox on.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopProcess := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stopTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { stopTab(); stopProcess() })
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("starting %s: %v", path, err)
	}
	return ctx
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

// leave does something that loads another page, and waits for that page.
func (b *browser) leave(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	if _, err := chromedp.RunResponse(ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) open(url string) { b.t.Helper(); b.leave(chromedp.Navigate(url)) }

// click finds its target and clicks it in one step, as a live page may redraw between the two.
func (b *browser) click(selector, text string) {
	b.t.Helper()
	find := fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.textContent.includes(%q))`, selector, text)
	b.holds(find + " !== undefined")
	b.leave(chromedp.Evaluate[chromedp.Void](find + ".click()"))
}

func (b *browser) holds(condition string) {
	b.t.Helper()
	b.Eventually(condition, func() error {
		return harness.Want(run(b, chromedp.Evaluate[bool](condition)), "the page reads:\n%s", run(b, chromedp.Evaluate[string]("document.body.innerText")))
	})
}

func (b *browser) reads(selector string, parts ...string) {
	b.t.Helper()
	for _, part := range parts {
		b.holds(fmt.Sprintf(`document.querySelector(%q)?.innerText.includes(%q) === true`, selector, part))
	}
}

func (b *browser) search(text string) {
	b.t.Helper()
	// Unlike a keyboard, chromedp types the slash even though the page has taken the key.
	b.leave(chromedp.KeyEvent("/" + kb.Backspace + text + kb.Enter))
}

func TestExternalBrowser(t *testing.T) {
	t.Parallel()
	ctx := startBrowser(t)
	s := tellStory(t)
	for _, scenario := range []struct {
		name string
		run  func(*browser)
	}{
		{"why is this pod still Pending", whyPending},
		{"why this node", whyThisNode},
		{"why is that node still here", whyStillHere},
		{"what would this change cost", whatWouldItCost},
		{"hostile names stay text", hostileNames},
		{"the list is live", liveList},
		{"every page fits, in both themes", everyPageFits},
		{"sign-in", signIn},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			own := *s
			own.Test = s.For(t)
			b := &browser{story: &own, t: t, ctx: ctx}
			b.open(s.url)
			scenario.run(b)
		})
	}
}

func whyPending(b *browser) {
	b.click("#pending a", "default/render")
	b.reads("h1", "No node for 1 pod of default/render", "pool capped", "limit on cpu is 4", "needs 16")
	b.reads("#pools", "general", "billing")
}

func whyThisNode(b *browser) {
	b.search(b.db.Name)
	b.reads("h1", b.db.Spec.NodeName, "on-demand")
	b.reads("#alternatives", "databases stay off spot")
	b.click("a", "See the decision")
	b.reads("#funnel", "default/db")
	b.reads("#verdicts", "databases-off-spot", "generation 1")
	b.reads("#timeline", "Ready")
	b.holds(`[...document.querySelectorAll(".bar rect")].some(r => r.textContent.includes("default/db") && r.getBoundingClientRect().width > 20)`)
}

func whyStillHere(b *browser) {
	b.click(".top nav a", "Nodes")
	b.reads("#list", "PodDisruptionBudget default/ledger", "forgone")
	b.click("#list a", "billing-")
	b.reads("h1", "stays", b.ledger.Name)
	b.click(".points a", "See the decision")
	b.reads("#blockers", "default/ledger", b.ledger.Name)
}

func whatWouldItCost(b *browser) {
	snapshot, notes, status := b.Run("purlin", "snapshot")
	if status != 0 {
		b.t.Fatal(notes)
	}
	dir, address := b.t.TempDir(), b.Address()
	saved, policy := filepath.Join(dir, "cluster.json"), filepath.Join(dir, "no-spot.rego")
	b.Must(os.WriteFile(saved, []byte(snapshot), 0o600))
	b.Must(os.WriteFile(policy, []byte("package purlin.placement\n\ndeny contains \"nobody gets spot\" if input.offering.capacityType == \"spot\"\n"), 0o600))
	b.open(b.serve(b.t, address, "plan", "-f", saved, "--repack", "--policy", policy, "--serve", "--address="+address))
	b.reads(".banner", "What-if")
	b.reads(".figures", "Price with this plan", "Change", "/h today")
	b.click("#recent a", "Launch")
	b.reads("#verdicts", "nobody gets spot")
	b.holds(`document.querySelectorAll(".picture").length > 0 && !document.querySelector(".picture .spot")`)
}

func hostileNames(b *browser) {
	inert := func() {
		b.t.Helper()
		b.reads("main", markup)
		b.holds(`document.title !== "run" && !document.querySelector("main img, main script")`)
	}
	inert()
	b.click("#pending a", "default/<img")
	inert()
	b.click("#history li a", "")
	inert()
	b.click("#workloads a", "<img")
	inert()
	b.search(markup)
	inert()
	// Were markup ever to get in, the page's policy would keep it from running.
	run(b, chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`
		addEventListener("securitypolicyviolation", e => document.body.dataset.refused = e.effectiveDirective);
		document.querySelector("main").innerHTML = %q`, markup)))
	b.holds(`document.body.dataset.refused === "script-src-attr" && document.title !== "run"`)
}

func liveList(b *browser) {
	b.click(".top nav a", "Decisions")
	run(b, chromedp.SendKeys(chromedp.CSS("select[name=kind]"), "Refusal"))
	b.click(".filters button", "Filter")
	b.holds(`location.search === "?kind=Refusal" && !document.querySelector(".kind-launch")`)
	run(b, chromedp.Evaluate[chromedp.Void](`document.querySelector("#list a").focus(); window.before = document.activeElement.href`))
	b.Create(harness.InPool("capped", harness.Deployment("newcomer", 1, "32", "1Gi")))
	b.reads("#list", "default/newcomer")
	b.holds(`document.activeElement.href === window.before`)
}

func everyPageFits(b *browser) {
	pages := map[string]string{
		"overview": "/", "decisions": "/decisions", "nodes": "/nodes", "policies": "/policies", "plugins": "/plugins", "search": "/search?q=e",
		"node": "/nodes/" + b.ledger.Spec.NodeName, "pod": "/pods/default/denied", "failure": "/nodes?page=x",
	}
	for _, decision := range b.Decisions() {
		if decision.Spec.Kind != v1alpha1.DecisionRefusal || decision.Spec.Reason == "LimitReached" {
			pages[strings.ToLower(string(decision.Spec.Kind))] = "/decisions/" + decision.Name
		}
	}
	const background = "getComputedStyle(document.body).backgroundColor"
	for _, theme := range []string{"dark", "light"} {
		before := run(b, chromedp.Evaluate[string](background))
		run(b, chromedp.Click(chromedp.ID("theme")))
		for name, path := range pages {
			b.open(b.url + path)
			b.holds(fmt.Sprintf("document.documentElement.dataset.theme === %q && %s !== %q", theme, background, before))
			for _, width := range []int64{360, 1280} {
				run(b, chromedp.EmulateViewport(width, 800))
				b.holds("document.documentElement.scrollWidth <= innerWidth")
				if *screenshots != "" {
					b.Must(os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%s-%d.png", name, theme, width)), run(b, chromedp.FullScreenshot(100)), 0o600))
				}
			}
		}
	}
}

func signIn(b *browser) {
	viewer, stranger := b.tokens(b.t)
	address := b.Address()
	url := b.serve(b.t, address, "ui", "--address="+address, "--require-token")
	try := func(token string) {
		run(b, chromedp.SetValue(chromedp.ID("token"), token))
		b.click("#sign-in", "")
	}
	b.open(url + "/decisions?kind=Refusal")
	b.reads("h1", "Sign in")
	try("made-up")
	b.reads("[role=alert]", "does not accept")
	try(stranger)
	b.reads("[role=alert]", "stranger may not list decisions")
	try(viewer)
	b.holds(`location.search === "?kind=Refusal" && document.cookie === ""`)
	b.reads("main", "default/render")
	b.search(b.refused.Name)
	b.reads("h1", "limit on cpu")
	b.click("#sign-out", "")
	b.open(url + "/nodes")
	b.reads("h1", "Sign in")
}
