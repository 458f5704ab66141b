package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

const (
	// startPatience bounds the time that a Pod takes to be scheduled and to pull Shardgate's image.
	startPatience = 5 * time.Minute
	// removalPatience bounds the wait for a Pod to go. After it, the garbage collector finishes the work.
	removalPatience = time.Minute
	pollInterval    = 500 * time.Millisecond
)

// Pod is an operator that runs in a temporary Pod with no token, no DNS, and a NetworkPolicy that allows nothing.
//
// A Job owns all that is created, and removes itself soon after its Pod ends. The Pod ends when the command line
// has gone away, so nothing stays even if this process is killed.
type Pod struct {
	Config    *rest.Config
	Namespace string
	Template  corev1.PodTemplateSpec
	// Container names the operator's. It may be empty if the template has only one.
	Container string
	// RelayImage is Shardgate's own image.
	RelayImage string
	// ConfigMaps and Secrets come with the next version. The Pod uses temporary copies of them instead of the live ones.
	ConfigMaps []corev1.ConfigMap
	Secrets    []corev1.Secret
	// AllowNetwork leaves the Pod its DNS and makes no NetworkPolicy. It still has no token.
	AllowNetwork bool
	// Timeout is the longest that the operator will be needed. If it is set, the cluster ends a Pod that outlives it.
	Timeout time.Duration
	// Log receives the operator's output, if it is set.
	Log io.Writer
}

// podRun is one run of a Pod. The Job, its NetworkPolicy and the value of podLabel all have its name.
type podRun struct {
	Pod
	client kubernetes.Interface
	name   string
}

// Run returns nil once ctx has ended and the Job is deleted, and an *ExitError if the operator exits before that.
func (p Pod) Run(ctx context.Context, api http.Handler) error {
	ctx = logr.NewContext(ctx, logr.Discard()) // client-go would log an error for each request that the end of the run cuts short.
	client, err := kubernetes.NewForConfig(p.Config)
	if err != nil {
		return err
	}
	r := podRun{Pod: p, client: client, name: "shardgate-preview-" + rand.String(8)}
	plan, err := r.plan()
	if err != nil {
		return err
	}
	job, err := r.createJob(ctx, plan.job)
	// A create that was interrupted may still have been committed.
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("creating the preview's Job: %w", err)
	}
	if err == nil {
		err = r.runJob(ctx, plan, job, api)
	}
	if ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, r.remove(ctx))
}

func (r podRun) createJob(ctx context.Context, job *batchv1.Job) (*batchv1.Job, error) {
	// The service account is kept for its pull secrets and its right to run Pods. The next version's may not exist yet.
	if pod := &job.Spec.Template.Spec; pod.ServiceAccountName != "" {
		if _, err := r.client.CoreV1().ServiceAccounts(r.Namespace).Get(ctx, pod.ServiceAccountName, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			pod.ServiceAccountName = ""
		}
	}
	return r.client.BatchV1().Jobs(r.Namespace).Create(ctx, job, metav1.CreateOptions{})
}

func (r podRun) runJob(ctx context.Context, plan *podPlan, job *batchv1.Job, api http.Handler) error {
	if err := r.createCopies(ctx, plan.copies, job); err != nil {
		return err
	}
	pod, err := r.awaitRelay(ctx)
	if err != nil {
		return err
	}
	if err := checkAdmitted(&pod.Spec, &plan.job.Spec.Template.Spec); err != nil {
		return err
	}
	// The first of the relay, the operator and the tunnel to end gives the result.
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	end, err := r.connect(ctx, pod, finish)
	if err == nil {
		defer end.Close()
		defer context.AfterFunc(ctx, func() { _ = end.Close() })()
	}
	if err == nil && !r.AllowNetwork {
		err = r.isolate(ctx, pod, end)
	}
	if err == nil {
		go func() { finish(serve(end, tunnel.Start{Namespace: r.Namespace, Port: plan.port}, api)) }()
		err = r.followOperator(ctx, pod)
	}
	finish(err)
	return context.Cause(ctx)
}

// remove deletes the Job and waits for its Pod to go. The Pod owns the NetworkPolicy, so the operator never runs without it.
func (r podRun) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalPatience)
	defer cancel()
	jobs := r.client.BatchV1().Jobs(r.Namespace)
	err := jobs.Delete(ctx, r.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("removing Job %s/%s and its Pod, which the cluster does by itself when the Pod has ended: %w", r.Namespace, r.name, err)
	}
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		pod, err := r.findPod(ctx)
		return pod == nil, err
	})
	if err != nil { // A slow node must not cost the user a finished preview.
		slog.Warn("the preview's Job is deleted, and the cluster has yet to remove its Pod", "job", r.Namespace+"/"+r.name, "error", err)
	}
	return nil
}
