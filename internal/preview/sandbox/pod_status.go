package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// stuckReasons are those for which a container waits until somebody mends the image or the template.
var stuckReasons = []string{"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError", "CrashLoopBackOff"}

func (r podRun) findPod(ctx context.Context) (*corev1.Pod, error) {
	pods, err := r.client.CoreV1().Pods(r.Namespace).List(ctx, metav1.ListOptions{LabelSelector: podLabel + "=" + r.name})
	if err != nil || len(pods.Items) == 0 {
		return nil, err
	}
	return &pods.Items[0], nil
}

// awaitRelay returns the Job's Pod once the container for the relay runs.
func (r podRun) awaitRelay(ctx context.Context) (pod *corev1.Pod, err error) {
	err = wait.PollUntilContextTimeout(ctx, pollInterval, startPatience, true, func(ctx context.Context) (bool, error) {
		found, err := r.findPod(ctx)
		if err != nil {
			return false, err
		}
		if pod = found; pod == nil {
			return false, r.lastWarning(ctx, r.name) // A quota or a policy refuses the Pod.
		}
		return stateOf(pod, relayContainer).Running != nil, failureOf(pod)
	})
	if wait.Interrupted(err) && pod != nil {
		err = errors.Join(fmt.Errorf("it did not run within %s", startPatience), r.lastWarning(ctx, pod.Name))
	}
	if err != nil {
		return nil, fmt.Errorf("starting the preview's Pod in namespace %s: %w", r.Namespace, err)
	}
	return pod, nil
}

// lastWarning returns nil if there is none, or the user may not read Events.
func (r podRun) lastWarning(ctx context.Context, object string) error {
	events, _ := r.client.CoreV1().Events(r.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + object})
	if events == nil || len(events.Items) == 0 {
		return nil
	}
	return errors.New(events.Items[len(events.Items)-1].Message)
}

// followOperator copies the operator's log, and returns when the operator has ended or cannot start.
func (r podRun) followOperator(ctx context.Context, pod *corev1.Pod) error {
	pods, operator := r.client.CoreV1().Pods(r.Namespace), pod.Spec.Containers[0].Name
	var logging sync.WaitGroup
	logCtx, stopLogging := context.WithCancel(ctx)
	defer logging.Wait()
	defer stopLogging()
	startLogging := sync.OnceFunc(func() {
		logging.Go(func() {
			if stream, err := pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: operator, Follow: true}).Stream(logCtx); err == nil {
				defer stream.Close()
				_, _ = io.Copy(r.Log, stream)
			}
		})
	})
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		pod, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return false, fmt.Errorf("following the preview's Pod: %w", err)
		}
		state := stateOf(pod, operator)
		if r.Log != nil && (state.Running != nil || state.Terminated != nil) {
			startLogging()
		}
		if state.Terminated != nil {
			logging.Wait() // The last lines say why it exited.
			return false, &ExitError{Code: int(state.Terminated.ExitCode)}
		}
		return false, failureOf(pod)
	})
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func stateOf(pod *corev1.Pod, container string) corev1.ContainerState {
	for _, status := range containerStatuses(pod) {
		if status.Name == container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

// failureOf says why a Pod will not get as far as running the operator.
func failureOf(pod *corev1.Pod) error {
	for _, status := range containerStatuses(pod) {
		if waiting := status.State.Waiting; waiting != nil && slices.Contains(stuckReasons, waiting.Reason) {
			return fmt.Errorf("container %s with image %s cannot start: %s: %s", status.Name, status.Image, waiting.Reason, waiting.Message)
		}
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return fmt.Errorf("container %s with image %s exited with code %d: %s", status.Name, status.Image, ended.ExitCode, ended.Message)
		}
	}
	if pod.Status.Phase == corev1.PodFailed {
		return fmt.Errorf("the Pod failed: %s: %s", pod.Status.Reason, pod.Status.Message)
	}
	return nil
}
