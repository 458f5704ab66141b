package wire

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const benchmarkPods = 1000

// pod is about 3 KB of JSON, in the short strings that are the scanner's worst case.
func pod(name string) *corev1.Pod {
	container := corev1.Container{Name: "main", Image: "example.com/search:8.1.0"}
	for i := range 55 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a-typical-value"})
	}
	return &corev1.Pod{TypeMeta: core("Pod"), ObjectMeta: objectMeta(name), Spec: corev1.PodSpec{Containers: []corev1.Container{container}}}
}

func perObject(b *testing.B, name string, input []byte, run func()) {
	b.Run(name, func(b *testing.B) {
		b.SetBytes(int64(len(input)))
		b.ReportAllocs()
		for b.Loop() {
			run()
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*benchmarkPods), "ns/object")
	})
}

// BenchmarkList keeps a quarter of a list, beside what decoding or only validating it would cost.
func BenchmarkList(b *testing.B) {
	pods := &corev1.PodList{TypeMeta: core("PodList")}
	for _, name := range numbered(benchmarkPods) {
		pods.Items = append(pods.Items, *pod(name))
	}
	count := 0
	quarter := func(*Meta) (bool, error) {
		count++
		return count%4 == 0, nil
	}
	for _, f := range []format{jsonFormat, protobufFormat} {
		list := f.encode(pods)
		perObject(b, f.name+"/filter", list, func() { must(f.codec.FilterList(io.Discard, bytes.NewReader(list), quarter, ListOptions{})) })
		perObject(b, f.name+"/decode", list, func() { must(runtime.Decode(f.object, list)) })
		if f.codec == JSON {
			perObject(b, f.name+"/validate", list, func() { jsontext.Value(list).IsValid(jsontext.AllowDuplicateNames(true)) })
		}
	}
}

func BenchmarkEvents(b *testing.B) {
	for _, f := range []format{jsonFormat, protobufFormat} {
		stream := bytes.Repeat(f.frame(watch.Modified, pod("a")), benchmarkPods)
		var frame []byte
		perObject(b, f.name, stream, func() {
			reader := f.codec.Events(bytes.NewReader(stream))
			for range benchmarkPods {
				event := must(reader.Next())
				frame = f.codec.AppendEvent(frame[:0], event.Type, event.Object)
			}
		})
	}
}
