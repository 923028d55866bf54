package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"
)

// gate is a site that demands a token, with a clock and a cluster that the test controls.
type gate struct {
	http.Handler
	now     time.Time
	revoked bool
	reviews int
}

func newGate(t *testing.T) *gate {
	g := &gate{now: now}
	g.Handler = NewHandler(fixedSource{newFixture(t)}, Options{
		Hosts: []string{"purlin.example.com"}, Now: func() time.Time { return g.now },
		Review: func(_ context.Context, token string) error {
			g.reviews++
			switch {
			case token == "good" && !g.revoked:
				return nil
			case token == "weak":
				return ErrNotAllowed
			case token == "unlucky":
				return errors.New("the API server is away")
			}
			return ErrUnknownToken
		},
	})
	return g
}

func (g *gate) with(token, path string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil)
	request.Header.Set("Authorization", "bearer "+token)
	return send(g, request)
}

func post(path string, form url.Values) *http.Request {
	request := httptest.NewRequest(http.MethodPost, "http://localhost"+path, strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return request
}

func TestOnlyKnownHostsAreServed(t *testing.T) {
	open, guarded := newFixture(t).handler(), newGate(t)
	for host, want := range map[string][2]bool{
		"localhost:9000": {true, true}, "LOCALHOST.": {true, true}, "127.0.0.1:8082": {true, true}, "[::1]:8082": {true, true},
		"10.0.0.7:8082": {false, true}, "purlin.example.com": {false, true},
		"example.com": {false, false}, "localhost.example.com": {false, false}, "127.0.0.1.example.com:8082": {false, false}, "": {false, false},
	} {
		for i, handler := range []http.Handler{open, guarded} {
			request := httptest.NewRequest(http.MethodGet, "/nodes", nil)
			request.Host = host
			if served := send(handler, request).Code != http.StatusMisdirectedRequest; served != want[i] {
				t.Errorf("host %q, tokens demanded %t: served is %t", host, i == 1, served)
			}
		}
	}
}

func TestNothingCanBeWritten(t *testing.T) {
	handler := newFixture(t).handler()
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		for _, path := range []string{"/decisions/launch-big", "/api/v1/nodes/general-a"} {
			if reply := send(handler, httptest.NewRequest(method, "http://localhost"+path, nil)); reply.Code != http.StatusMethodNotAllowed {
				t.Errorf("%s %s: status %d", method, path, reply.Code)
			}
		}
	}
}

func TestPagesNeedNothingThatThePolicyForbids(t *testing.T) {
	f := newFixture(t)
	for _, path := range append(f.everyPage(), "/absent") {
		reply := get(f.handler(), path)
		if policy := reply.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", path, policy)
		}
		for _, inline := range []string{" style=", "<style", "<script>"} {
			if strings.Contains(reply.Body.String(), inline) {
				t.Errorf("%s has %s", path, inline)
			}
		}
	}
}

func TestNoDataIsServedWithoutAGoodToken(t *testing.T) {
	g := newGate(t)
	for _, path := range newFixture(t).everyPage() {
		for token, want := range map[string][2]int{
			"good": {200, 200}, "": {303, 401}, "made-up": {303, 401}, "weak": {303, 403}, "unlucky": {502, 502},
		} {
			g.now = g.now.Add(time.Second)
			page, api := g.with(token, path), g.with(token, apiPath(path))
			if got := [2]int{page.Code, api.Code}; got != want {
				t.Errorf("%s with token %q: statuses %v, want %v", path, token, got, want)
			}
			if token != "good" && strings.Contains(page.Body.String()+api.Body.String(), "m5.large") {
				t.Errorf("%s shows data to token %q", path, token)
			}
		}
	}
}

func TestSignInReturnsToThePageAskedFor(t *testing.T) {
	g := newGate(t)
	form := get(g, get(g, "/decisions?kind=Launch").Header().Get("Location"))
	wantWords(t, "the form", form.Body.String(), `value="/decisions?kind=Launch"`)

	for next, want := range map[string]string{
		"/decisions?kind=Launch": "/decisions?kind=Launch", "": "/", "https://example.com": "/", "//example.com": "/", `/\example.com`: "/", "/\t/example.com": "/",
	} {
		reply := send(g, post("/sign-in", url.Values{"token": {" good\n"}, "next": {next}}))
		if got := reply.Header().Get("Location"); got != want {
			t.Errorf("next=%q leads to %q, want %q", next, got, want)
		}
		cookie := reply.Result().Cookies()[0]
		request := httptest.NewRequest(http.MethodGet, "http://localhost/nodes", nil)
		request.AddCookie(cookie)
		if status := send(g, request).Code; status != http.StatusOK || !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode {
			t.Errorf("the cookie %v gives status %d", cookie, status)
		}
	}
	if cookie := send(g, post("/sign-out", nil)).Result().Cookies()[0]; cookie.MaxAge >= 0 || cookie.Value != "" {
		t.Errorf("signing out leaves %v", cookie)
	}
}

func TestSignInRefuses(t *testing.T) {
	g := newGate(t)
	crossSite := post("/sign-in", url.Values{"token": {"good"}})
	crossSite.Header.Set("Sec-Fetch-Site", "cross-site")
	for want, request := range map[string]*http.Request{
		"token is needed":        post("/sign-in", url.Values{"token": {"made-up"}}),
		"not list decisions":     post("/sign-in", url.Values{"token": {"weak"}}),
		"too long for a cookie":  post("/sign-in", url.Values{"token": {strings.Repeat("a", 5000)}}),
		"Another site sent this": crossSite,
	} {
		reply := send(g, request)
		wantWords(t, "the refusal", reply.Body.String(), want)
		if reply.Code < 400 || len(reply.Result().Cookies()) > 0 || strings.Contains(reply.Body.String(), "made-up") {
			t.Errorf("%s: status %d, cookies %v", want, reply.Code, reply.Result().Cookies())
		}
	}
}

func TestTokensAreReviewedSparinglyButAgain(t *testing.T) {
	g := newGate(t)
	const path = "/api/v1/nodes"
	g.with("good", path)
	for i := range 100 {
		g.with("good", path)
		g.with(fmt.Sprint("guess-", i), path)
	}
	if last := g.with("guess", path).Code; g.reviews != reviewsPerSecond || last != http.StatusTooManyRequests {
		t.Errorf("%d reviews, and then status %d", g.reviews, last)
	}
	g.now, g.revoked = g.now.Add(trustFor), true
	if status := g.with("good", path).Code; status != http.StatusUnauthorized {
		t.Errorf("a revoked token gives status %d", status)
	}
}
