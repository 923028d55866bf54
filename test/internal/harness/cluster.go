// Package harness runs Purlin as its users do, on loopback: the real binary, a real etcd, kube-apiserver,
// kube-scheduler and kube-controller-manager, and the simulated cloud with its kubelets.
//
// Start gives a Cluster to any program. New wraps it for a test.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/kubelet"
	"purlin.dev/purlin/test/internal/tools"
)

// Namespace is where Purlin runs. It exists from the start.
const Namespace = "purlin"

// The tags by which an instance names its pool and its claim.
const (
	PoolTag     = "purlin.dev/nodepool"
	ClaimUIDTag = "purlin.dev/nodeclaim-uid"
)

// Options shapes a cluster. The zero value is a whole cluster on the toy catalog.
type Options struct {
	// Cloud's Catalog defaults to the toy one. The API server takes its ServiceCIDR from here too.
	Cloud awssim.Config
	// NoCRDs leaves installing them, and the chart's RBAC, to the test.
	NoCRDs bool
	// ChartValues, in the form of Helm's --set, are for a test that needs rights that the chart grants only on request.
	ChartValues string
	// NoScheduler and NoControllerManager save their start-up where a test needs only the API server.
	NoScheduler, NoControllerManager bool
	// DefaultRates runs kube-scheduler and kube-controller-manager at their default request rates, under API Priority
	// and Fairness, as on EKS. Otherwise each may make 1,000 requests a second, and the API server queues none.
	DefaultRates bool
	// Large sizes the control plane's memory and etcd's quota for up to 150,000 pods.
	Large bool
	// Controllers are added to kube-controller-manager's, such as "cronjob-controller".
	Controllers                    []string
	APIServerFlags, SchedulerFlags []string
}

// Cluster is a running cluster.
type Cluster struct {
	Cloud    *awssim.Cloud
	Kubelets *kubelet.Kubelets
	// Kubeconfig is the path of a file with Config's rights, which are all.
	Kubeconfig string
	Config     *rest.Config
	// Client has no cache, and knows Kubernetes' and Purlin's kinds.
	Client    client.WithWatch
	Clientset kubernetes.Interface
	// Dir holds the cluster's files and logs. Stop removes it.
	Dir       string
	APIServer *Process

	options            Options
	ca                 []byte
	server, adminToken string
	// purlinToken is the chart's service account's, or the admin's where the test installs the chart.
	purlinToken string

	mu        sync.Mutex
	processes []*Process
	cleanups  []func()
}

// Start starts a cluster, building the control plane first if need be. ctx bounds only the start.
func Start(ctx context.Context, options Options) (_ *Cluster, err error) {
	silenceLibraries()
	c := &Cluster{options: options}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Crashed())
			c.Stop()
		}
	}()
	if c.Dir, err = os.MkdirTemp("", "purlin-cluster-"); err != nil {
		return nil, err
	}
	c.onStop(func() { _ = os.RemoveAll(c.Dir) })
	for _, step := range []func(context.Context) error{c.startCloud, c.startAPIServer, c.connect, c.install, c.startControllers, c.startKubelets} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// The clients in this process would otherwise log every restart of the API server.
var silenceLibraries = sync.OnceFunc(func() {
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
})

// Stop ends every process and removes every file.
func (c *Cluster) Stop() {
	c.mu.Lock()
	cleanups := c.cleanups
	c.cleanups = nil
	c.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

func (c *Cluster) onStop(cleanup func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleanups = append(c.cleanups, cleanup)
}

// Crashed returns an error, with the end of the log, for each process that has ended without being asked to.
func (c *Cluster) Crashed() error {
	c.mu.Lock()
	processes := c.processes
	c.mu.Unlock()
	var crashes []error
	for _, process := range processes {
		crashes = append(crashes, process.Crashed())
	}
	return errors.Join(crashes...)
}

// Spawn starts a program that ends with the cluster. env is its whole environment.
func (c *Cluster) Spawn(path string, args, env []string) (*Process, error) {
	// A nil environment would mean this process's own.
	return c.spawn(&Process{path: path, args: args, env: append([]string{}, env...)})
}

func (c *Cluster) spawn(process *Process) (*Process, error) {
	c.mu.Lock()
	process.LogPath = filepath.Join(c.Dir, fmt.Sprintf("%d-%s.log", len(c.processes), filepath.Base(process.path)))
	c.processes = append(c.processes, process)
	c.mu.Unlock()
	c.onStop(process.Kill)
	return process, process.Start()
}

// FreeAddress reserves a loopback address, such as 127.0.0.1:15001, for as long as the cluster runs.
func (c *Cluster) FreeAddress() (string, error) {
	address, hold, err := reservePort()
	if err == nil {
		c.onStop(func() { _ = hold.Close() })
	}
	return address, err
}

// Await polls until check returns nil, and gives up when ctx ends or a process crashes.
func (c *Cluster) Await(ctx context.Context, check func() error) error {
	for delay := 20 * time.Millisecond; ; delay = min(delay*5/4, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if crash := c.Crashed(); crash != nil {
			return crash
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", err, context.Cause(ctx))
		case <-time.After(delay):
		}
	}
}

func (c *Cluster) startCloud(context.Context) (err error) {
	if c.options.Cloud.Catalog == nil {
		if c.options.Cloud.Catalog, err = awssim.ToyCatalog(); err != nil {
			return err
		}
	}
	if c.Cloud, err = awssim.Start(c.options.Cloud); err == nil {
		c.onStop(c.Cloud.Close)
	}
	return err
}

func (c *Cluster) connect(ctx context.Context) (err error) {
	c.purlinToken = c.adminToken
	c.Config = &rest.Config{Host: c.server, BearerToken: c.adminToken, TLSClientConfig: rest.TLSClientConfig{CAData: c.ca}, QPS: -1}
	if c.Kubeconfig, err = c.writeKubeconfig("admin", c.adminToken); err != nil {
		return err
	}
	binary := rest.CopyConfig(c.Config)
	binary.ContentType = runtime.ContentTypeProtobuf
	if c.Clientset, err = kubernetes.NewForConfig(binary); err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	if c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	return c.awaitAPIServer(ctx)
}

// install comes before kube-controller-manager starts, whose garbage collector looks for new kinds only twice a minute.
func (c *Cluster) install(ctx context.Context) error {
	for _, name := range []string{Namespace, metav1.NamespaceDefault, metav1.NamespaceSystem, corev1.NamespaceNodeLease} {
		if err := c.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	if c.options.NoCRDs {
		return nil
	}
	root, err := tools.Root()
	if err != nil {
		return err
	}
	_, err = envtest.InstallCRDs(c.Config, envtest.CRDInstallOptions{
		Paths: []string{filepath.Join(root, "charts", "purlin", "files", "crds")}, ErrorIfPathMissing: true,
		MaxTime: Patience, PollInterval: 50 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	return c.grantChartRights(ctx)
}

func (c *Cluster) startKubelets(context.Context) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	c.onStop(func() {
		cancel()
		if c.Kubelets != nil {
			c.Kubelets.Wait()
		}
	})
	c.Kubelets, err = kubelet.Start(ctx, c.Clientset, c.Cloud)
	return err
}

// ServiceAccountToken asks the API server for a token of an existing service account.
func (c *Cluster) ServiceAccountToken(ctx context.Context, namespace, name string) (string, error) {
	request, err := c.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * time.Hour / time.Second))},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}

// ServiceAccountKubeconfig writes a kubeconfig with only that account's rights, and returns its path.
func (c *Cluster) ServiceAccountKubeconfig(ctx context.Context, namespace, name string) (string, error) {
	token, err := c.ServiceAccountToken(ctx, namespace, name)
	if err != nil {
		return "", err
	}
	return c.writeKubeconfig(namespace+"."+name, token)
}
