package aws

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/test/awssim"
)

func realTypes(t *testing.T, patterns ...string) *awssim.Catalog {
	return must(awssim.EC2Catalog())(t).Only(patterns...)
}

func run(t *testing.T, p *Provider) {
	ctx, stop := context.WithCancel(logr.NewContext(t.Context(), logr.Discard()))
	ended := make(chan error)
	go func() { ended <- p.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		check(t, <-ended)
	})
}

func hasFacts(p *Provider) func() bool {
	return func() bool { _, err := p.Facts(); return err == nil }
}

func notes(c *catalog.Catalog) string { return strings.Join(c.Notes, " ") }

func TestFactsComeFromEKS(t *testing.T) {
	for cidr, family := range map[string]string{"10.10.0.0/16": "ipv4", "fd00:1::/108": "ipv6"} {
		c := awssim.StartForTest(t, awssim.Config{ServiceCIDR: cidr, Version: "1.35"})
		p := newProvider(t, Options{ClusterEndpoint: "https://private.invalid"})
		if len(c.Calls("*")) > 0 {
			t.Error("New used the network")
		}
		readFacts(t, p)
		want := nodespec.Cluster{
			Name: "test", Endpoint: "https://private.invalid", CABundle: base64.StdEncoding.EncodeToString(c.Cluster().CA),
			Version: "1.35", Region: c.Region(), ServiceCIDR: cidr, IPFamily: family,
		}
		if diff := cmp.Diff(want, must(p.Facts())(t).Cluster); diff != "" {
			t.Error(diff)
		}
	}
}

// The simulated cloud renders the table into EC2's replies with code of its own, so this is a round trip.
func TestEveryInstanceTypeIsReadAsTheTableHasIt(t *testing.T) {
	c := awssim.StartForTest(t, awssim.Config{Catalog: realTypes(t, "*")})
	p := newProvider(t, Options{})
	readFacts(t, p)
	check(t, p.ProbePricing(t.Context()))
	got := must(p.Facts())(t).Catalog
	notInTable := cmp.Options{
		cmpopts.IgnoreFields(catalog.InstanceType{}, "SpotPrices"),
		cmpopts.IgnoreFields(catalog.Device{}, "Cores"),
		cmpopts.IgnoreMapEntries(func(capacityType string, _ float64) bool { return capacityType == spot }),
	}
	for _, want := range catalog.Embedded().InstanceTypes {
		if diff := cmp.Diff(want, got.Type(want.Name), notInTable); diff != "" {
			t.Fatalf("%s:\n%s", want.Name, diff)
		}
	}
	if zone := c.Zones()[1].Name; got.Type("m5.large").SpotPrices[zone] != c.Price("m5.large", zone, spot) || len(got.Notes) > 0 {
		t.Errorf("spot prices %v, notes %v", got.Type("m5.large").SpotPrices, got.Notes)
	}
}

func TestAHangingPricingEndpointHoldsNothingUp(t *testing.T) {
	types := realTypes(t, "m5.large", "c5.large")
	types.InstanceTypes[0].Name = "zz9.unheard-of"
	c := awssim.StartForTest(t, awssim.Config{Catalog: types, Region: "eu-west-1"})
	release := make(chan struct{})
	c.Before("pricing:*", func(awssim.Call) bool {
		<-release
		return false
	})
	c.Inject(awssim.Fault{Action: "ec2:DescribeSpotPriceHistory", Effect: awssim.Denied})
	p := newProvider(t, Options{})
	run(t, p)
	eventually(t, "the facts are known", hasFacts(p))
	borrowed := must(p.Facts())(t).Catalog
	if len(borrowed.InstanceTypes) != 1 || borrowed.Type("m5.large").Prices[onDemand] != 0.096 || borrowed.Type("m5.large").Zones[0] != "eu-west-1a" {
		t.Errorf("got %+v, want m5.large alone, at the built-in price", borrowed.InstanceTypes)
	}
	if text := notes(borrowed); !strings.Contains(text, "borrowed from the built-in table (us-east-1") || !strings.Contains(text, "no known price are not used: 1") {
		t.Errorf("notes: %s", text)
	}

	close(release)
	eventually(t, "the prices are live", func() bool {
		live := must(p.Facts())(t).Catalog
		return len(live.InstanceTypes) == 2 && len(live.Notes) == 0
	})
}

func TestTheCatalogChangesOnlyWithItsContent(t *testing.T) {
	f := newFixture(t, awssim.Config{})
	first := must(f.Facts())(t).Catalog
	readFacts(t, f.Provider)
	end := f.cloud.Inject(awssim.Fault{Action: "*", Effect: awssim.ServerError})
	f.ProbeFacts(t.Context())
	end()
	if must(f.Facts())(t).Catalog != first {
		t.Error("the same answers, and then failures, replaced the catalog")
	}
	f.cloud.SetSpotPrice(small, f.a, 0.0123)
	readFacts(t, f.Provider)
	if got := must(f.Facts())(t).Catalog.Type(small).SpotPrices[f.a]; got != 0.0123 || first.Type(small).SpotPrices[f.a] == got {
		t.Errorf("the new price is %v, and the old catalog has %v", got, first.Type(small).SpotPrices[f.a])
	}
}

func TestACatalogFileOverridesPrices(t *testing.T) {
	c := awssim.StartForTest(t, awssim.Config{Catalog: realTypes(t, "m5.large", "c5.large")})
	file := func(region string, prices map[string]float64) *catalog.Catalog {
		return &catalog.Catalog{Region: region, InstanceTypes: []*catalog.InstanceType{
			{Name: "m5.large", Zones: []string{region + "a", region + "z"}, Prices: prices},
			{Name: "r9.absent", Zones: []string{region + "a"}, Prices: prices},
		}}
	}
	tests := map[string]struct {
		file  *catalog.Catalog
		zones int
		spot  float64
		note  string
	}{
		"its own spot price":    {file("us-east-1", map[string]float64{onDemand: 0.05, spot: 0.01}), 1, 0.01, "not used: 1"},
		"no spot price":         {file("us-east-1", map[string]float64{onDemand: 0.05}), 1, c.Price("m5.large", "us-east-1a", spot), "not used: 1"},
		"another region's file": {file("eu-west-1", map[string]float64{onDemand: 0.05, spot: 0.01}), len(c.Zones()), 0.01, "borrowed"},
	}
	for name, test := range tests {
		p := newProvider(t, Options{Catalog: test.file})
		readFacts(t, p)
		got := must(p.Facts())(t).Catalog
		m5 := got.InstanceTypes[0]
		if len(got.InstanceTypes) != 1 || len(m5.Zones) != test.zones || m5.Prices[onDemand] != 0.05 || m5.Prices[spot] != test.spot || !strings.Contains(notes(got), test.note) {
			t.Errorf("%s: got %+v, notes %v", name, m5, got.Notes)
		}
		if len(test.file.InstanceTypes[0].Zones) != 2 || test.file.InstanceTypes[0].SpotPrices != nil {
			t.Errorf("%s: the file's catalog was edited", name)
		}
	}
}

func TestDollarsAndYuanNeverMeet(t *testing.T) {
	types := []offeredType{{InstanceType: catalog.InstanceType{Name: "m5.large", Zones: []string{"z"}}}, {InstanceType: catalog.InstanceType{Name: "c5.large", Zones: []string{"z"}}}}
	m := market{types: types, spot: map[string]map[string]float64{"m5.large": {"z": 0.3}}}
	if got := m.catalog("cn-north-1", nil); got.HasSpotPrices() || len(got.InstanceTypes) != 2 {
		t.Errorf("borrowed dollars stand beside spot prices in yuan: %+v", got.InstanceTypes[0])
	}
	m.onDemand = map[string]float64{"m5.large": 0.9}
	if got := m.catalog("cn-north-1", nil); len(got.InstanceTypes) != 1 || !got.HasSpotPrices() || !strings.Contains(notes(got), "CNY") {
		t.Errorf("got %+v, notes %v", got.InstanceTypes, got.Notes)
	}
}

func TestOnlyRealPricesAreRead(t *testing.T) {
	for price, want := range map[string]bool{"0.096": true, "0.0000000000": false, "": false, "-1": false, "NaN": false, "Inf": false} {
		text := fmt.Sprintf(`{"product":{"attributes":{"instanceType":"m5.large"}},"terms":{"OnDemand":{"a":{"priceDimensions":{"b":{"pricePerUnit":{"USD":%q}}}}}}}`, price)
		if _, _, ok := parseProduct(text, "USD"); ok != want {
			t.Errorf("price %q: accepted is %v", price, ok)
		}
	}
}

func TestIsolatedCallsNeitherPricingNorIAM(t *testing.T) {
	c := awssim.StartForTest(t, awssim.Config{})
	p := newProvider(t, Options{Isolated: true})
	run(t, p)
	eventually(t, "the facts are known", hasFacts(p))
	class := testClass()
	check(t, p.EnsureProfile(t.Context(), class))
	class.Spec.InstanceProfile, class.Spec.Role = "", awssim.NodeRole
	wantError(t, p.EnsureProfile(t.Context(), class), ErrMisconfigured, "set instanceProfile")
	check(t, p.DeleteProfile(t.Context(), "any"))
	wantError(t, p.ProbePricing(t.Context()), ErrUntested)
	if calls := slices.Concat(c.Calls("pricing:*"), c.Calls("iam:*")); len(calls) > 0 {
		t.Errorf("called %s", calls[0].Action)
	}
}

// unsent stands in for the network: it notes each request's host, and fails as a pod without DNS would.
type unsent struct {
	mu    sync.Mutex
	hosts []string
}

func (u *unsent) Do(request *http.Request) (*http.Response, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.hosts = append(u.hosts, request.URL.Host)
	return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Err: "i/o timeout", Name: request.URL.Host, IsTimeout: true}}
}

func offline(t *testing.T, options Options) (*Provider, *unsent) {
	t.Setenv("AWS_ENDPOINT_URL", "")
	p, network := newProvider(t, options), &unsent{}
	cfg := p.Config()
	cfg.HTTPClient, cfg.Retryer = network, func() aws.Retryer { return aws.NopRetryer{} }
	p.connect(cfg)
	return p, network
}

func TestEndpointsFollowThePartitionAndFIPS(t *testing.T) {
	tests := map[string]struct {
		region, fips string
		want         []string
	}{
		"Europe":   {"eu-west-1", "false", []string{"ec2.eu-west-1.amazonaws.com", "eks.eu-west-1.amazonaws.com", "iam.amazonaws.com", "api.pricing.eu-central-1.amazonaws.com"}},
		"China":    {"cn-north-1", "false", []string{"ec2.cn-north-1.amazonaws.com.cn", "eks.cn-north-1.amazonaws.com.cn", "iam.cn-north-1.amazonaws.com.cn", "api.pricing.cn-northwest-1.amazonaws.com.cn"}},
		"GovCloud": {"us-gov-west-1", "false", []string{"ec2.us-gov-west-1.amazonaws.com", "eks.us-gov-west-1.amazonaws.com", "iam.us-gov.amazonaws.com"}},
		"FIPS":     {"us-east-1", "true", []string{"ec2-fips.us-east-1.amazonaws.com", "fips.eks.us-east-1.amazonaws.com", "iam-fips.amazonaws.com"}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			awssim.StartForTest(t, awssim.Config{})
			t.Setenv("AWS_USE_FIPS_ENDPOINT", test.fips)
			p, network := offline(t, Options{Region: test.region})
			_, _ = p.Templates(t.Context())
			_ = p.readCluster(t.Context())
			_, _ = p.Profiles(t.Context())
			_ = p.ProbePricing(t.Context())
			if diff := cmp.Diff(test.want, network.hosts); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLaunchesWorkInOtherPartitions(t *testing.T) {
	for _, region := range []string{"us-gov-west-1", "cn-north-1"} {
		f := newFixture(t, awssim.Config{Catalog: realTypes(t, "m5.large"), Region: region})
		if got := f.launch(f.request("one", onDemand, "m5.large", f.a)); got.Zone != region+"a" {
			t.Errorf("launched in %s", got.Zone)
		}
		if text := notes(must(f.Facts())(t).Catalog); !strings.Contains(text, "borrowed") {
			t.Errorf("%s: notes are %q", region, text)
		}
	}
}

func useIRSA(t *testing.T, c *awssim.Cloud) {
	// The SDK makes its client for credentials before it reads AWS_ENDPOINT_URL.
	t.Setenv("AWS_ENDPOINT_URL_STS", c.URL)
	token := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(token, []byte("simulated"), 0o600))
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", token)
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::"+awssim.AccountID+":role/purlin")
}

func TestFactsNameTheCauseAndTheCure(t *testing.T) {
	inject := func(fault awssim.Fault) func(*testing.T, *awssim.Cloud) *Provider {
		return func(t *testing.T, c *awssim.Cloud) *Provider {
			c.Inject(fault)
			return newProvider(t, Options{})
		}
	}
	tests := map[string]struct {
		arrange func(*testing.T, *awssim.Cloud) *Provider
		want    []string
	}{
		"no DNS": {func(t *testing.T, _ *awssim.Cloud) *Provider {
			p, _ := offline(t, Options{})
			return p
		}, []string{"cannot resolve eks.", "dnsPolicy: Default"}},
		"no region": {func(t *testing.T, _ *awssim.Cloud) *Provider {
			t.Setenv("AWS_REGION", "")
			return newProvider(t, Options{})
		}, []string{"no AWS region", "--region"}},
		"no credentials": {func(t *testing.T, _ *awssim.Cloud) *Provider {
			t.Setenv("AWS_ACCESS_KEY_ID", "")
			return newProvider(t, Options{})
		}, []string{"no AWS credentials", "IRSA"}},
		"a role that does not trust the pod": {func(t *testing.T, c *awssim.Cloud) *Provider {
			useIRSA(t, c)
			return inject(awssim.Fault{Action: "sts:*", Effect: awssim.Denied})(t, c)
		}, []string{"no AWS credentials (AccessDenied", "IRSA"}},
		"no way to STS": {func(t *testing.T, c *awssim.Cloud) *Provider {
			useIRSA(t, c)
			return inject(awssim.Fault{Action: "sts:*", Effect: awssim.Unreachable})(t, c)
		}, []string{"cannot reach the sts endpoint", "VPC endpoint"}},
		"another cluster's name": {func(t *testing.T, _ *awssim.Cloud) *Provider { return newProvider(t, Options{ClusterName: "typo"}) }, []string{`no cluster "typo"`, "--cluster-name"}},
		"no permission":          {inject(awssim.Fault{Action: "ec2:DescribeInstanceTypes", Effect: awssim.Denied}), []string{"ec2:DescribeInstanceTypes", "lacks a permission"}},
		"no way to EC2":          {inject(awssim.Fault{Action: "ec2:*", Effect: awssim.Unreachable}), []string{"cannot reach the ec2 endpoint", "VPC endpoint"}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			p := test.arrange(t, awssim.StartForTest(t, awssim.Config{}))
			run(t, p)
			var err error
			eventually(t, "the cause is known", func() bool { _, err = p.Facts(); return !errors.Is(err, ErrStarting) })
			wantError(t, err, nil, test.want...)
		})
	}
}

// This is how a pod on Fargate fails while CoreDNS is Pending.
func TestADNSFaultWhileFetchingCredentialsIsNamedAsDNS(t *testing.T) {
	sts := &smithy.OperationError{ServiceID: "STS", OperationName: "AssumeRoleWithWebIdentity", Err: &net.DNSError{Name: "sts.us-east-1.amazonaws.com"}}
	err := explain(&smithy.OperationError{ServiceID: "EKS", OperationName: "DescribeCluster", Err: fmt.Errorf("get identity: %w", sts)})
	wantError(t, err, nil, "cannot resolve sts.us-east-1.amazonaws.com", "dnsPolicy: Default")
}

func TestRunRecoversWhenAWSComesBack(t *testing.T) {
	c := awssim.StartForTest(t, awssim.Config{})
	useIRSA(t, c)
	end := c.Inject(awssim.Fault{Action: "*", Effect: awssim.Unreachable})
	p := newProvider(t, Options{})
	run(t, p)
	eventually(t, "a cause is known", func() bool { _, err := p.Facts(); return !errors.Is(err, ErrStarting) })
	end()
	eventually(t, "the facts are known", hasFacts(p))
}
