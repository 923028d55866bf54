package harness

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"purlin.dev/purlin/test/internal/kubelet"
	"purlin.dev/purlin/test/internal/tools"
)

// controllers leaves out those for endpoints: with none, the API server has no address to dial for a Service.
var controllers = []string{
	"deployment-controller", "replicaset-controller", "daemonset-controller", "statefulset-controller", "job-controller",
	"disruption-controller", "node-lifecycle-controller", "taint-eviction-controller", "garbage-collector-controller",
	"namespace-controller", "persistentvolume-binder-controller", "persistentvolumeclaim-protection-controller",
	"persistentvolume-protection-controller", "pod-garbage-collector-controller",
}

func (c *Cluster) spawnTool(ctx context.Context, name string, args ...string) (*Process, error) {
	path, err := tools.Path(ctx, name)
	if err != nil {
		return nil, err
	}
	if c.options.Large {
		return c.Spawn(path, args, []string{"GOMEMLIMIT=6GiB", "ETCD_QUOTA_BACKEND_BYTES=8589934592"})
	}
	// Memory is cheaper here than the CPU time of collecting it.
	return c.Spawn(path, args, []string{"GOGC=400", "GOMEMLIMIT=3GiB"})
}

func (c *Cluster) startAPIServer(ctx context.Context) error {
	var addresses [3]string
	for i := range addresses {
		var err error
		if addresses[i], err = c.FreeAddress(); err != nil {
			return err
		}
	}
	etcd, peer := "http://"+addresses[0], "http://"+addresses[1]
	c.server = "https://" + addresses[2]
	_, err := c.spawnTool(ctx, "etcd", "--data-dir="+c.file("etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
		"--heartbeat-interval=20", "--election-timeout=100")
	if err != nil {
		return err
	}
	if err := c.writeCredentials(); err != nil {
		return err
	}
	// An API server that finds etcd's port closed backs off before it tries again.
	err = c.Await(ctx, func() error {
		connection, err := net.Dial("tcp", addresses[0])
		if err == nil {
			err = connection.Close()
		}
		return err
	})
	if err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(addresses[2])
	c.APIServer, err = c.spawnTool(ctx, "kube-apiserver", slices.Concat([]string{
		"--etcd-servers=" + etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--tls-cert-file=" + c.file("server.crt"), "--tls-private-key-file=" + c.file("server.key"),
		"--token-auth-file=" + c.file("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.file("server.key"), "--service-account-signing-key-file=" + c.file("server.key"),
		"--service-cluster-ip-range=" + c.Cloud.Cluster().ServiceCIDR.String(),
		"--endpoint-reconciler-type=none", "--enable-aggregator-routing",
		"--disable-admission-plugins=ServiceAccount", "--allow-privileged",
		fmt.Sprint("--enable-priority-and-fairness=", c.options.DefaultRates), "--profiling=false",
	}, c.options.APIServerFlags)...)
	return err
}

func (c *Cluster) awaitAPIServer(ctx context.Context) error {
	return c.Await(ctx, func() error {
		return c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Timeout(10 * time.Second).Do(ctx).Error()
	})
}

// RestartAPIServer kills the API server, starts it again at the same address, and waits until it is ready.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	if err := c.APIServer.Restart(); err != nil {
		return err
	}
	return c.awaitAPIServer(ctx)
}

func (c *Cluster) startControllers(ctx context.Context) error {
	if !c.options.NoScheduler {
		if err := c.startComponent(ctx, "kube-scheduler", c.options.SchedulerFlags...); err != nil {
			return err
		}
	}
	if c.options.NoControllerManager {
		return nil
	}
	return c.startComponent(ctx, "kube-controller-manager",
		"--controllers="+strings.Join(slices.Concat(controllers, c.options.Controllers), ","),
		"--node-monitor-period=1s", fmt.Sprintf("--node-monitor-grace-period=%s", 5*kubelet.HeartbeatPeriod),
		fmt.Sprintf("--node-startup-grace-period=%s", 5*kubelet.HeartbeatPeriod),
	)
}

// startComponent starts kube-scheduler or kube-controller-manager.
func (c *Cluster) startComponent(ctx context.Context, name string, flags ...string) error {
	access := []string{"--kubeconfig=" + c.Kubeconfig, "--kube-api-qps=1000", "--kube-api-burst=2000"}
	if c.options.DefaultRates {
		kubeconfig, err := c.componentKubeconfig(ctx, name)
		if err != nil {
			return err
		}
		access = []string{"--kubeconfig=" + kubeconfig}
	}
	_, err := c.spawnTool(ctx, name, slices.Concat(access, []string{"--leader-elect=false", "--secure-port=0"}, flags)...)
	return err
}

// componentKubeconfig gives a component all rights under its usual user name. API Priority and Fairness sorts requests
// by that name, and would exempt the admin's.
func (c *Cluster) componentKubeconfig(ctx context.Context, name string) (string, error) {
	err := c.Client.Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "harness-" + name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "system:" + name}},
	})
	if err != nil {
		return "", err
	}
	return c.writeKubeconfig(name, c.adminToken+name)
}

func (c *Cluster) file(name string) string { return filepath.Join(c.Dir, name) }

// writeCredentials makes one key that both serves TLS and signs service account tokens.
func (c *Cluster) writeCredentials() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "kubernetes"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	c.ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	c.adminToken = rand.Text()
	tokens := c.adminToken + ",admin,admin,system:masters\n"
	for _, name := range []string{"kube-scheduler", "kube-controller-manager"} {
		tokens += c.adminToken + name + ",system:" + name + "," + name + "\n"
	}
	return errors.Join(
		os.WriteFile(c.file("server.crt"), c.ca, 0o600),
		os.WriteFile(c.file("server.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), 0o600),
		os.WriteFile(c.file("tokens.csv"), []byte(tokens), 0o600),
	)
}

func (c *Cluster) writeKubeconfig(user, token string) (string, error) {
	return c.writeKubeconfigFor(c.server, c.ca, user, token)
}

func (c *Cluster) writeKubeconfigFor(server string, ca []byte, user, token string) (string, error) {
	name, path := c.Cloud.Cluster().Name, c.file(user+".kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	}, path)
}
