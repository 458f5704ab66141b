package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Analysis is a check that runs at the end of each step. Set exactly one of prometheus, webhook and kayenta.
//
// +kubebuilder:validation:XValidation:rule="(has(self.prometheus) ? 1 : 0) + (has(self.webhook) ? 1 : 0) + (has(self.kayenta) ? 1 : 0) == 1",message="an analysis needs exactly one of prometheus, webhook and kayenta"
type Analysis struct {
	// Name identifies the check in the status.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Prometheus checks the result of an instant query.
	Prometheus *PrometheusAnalysis `json:"prometheus,omitempty"`
	// Webhook posts the rollout's state to a URL, whose answer decides.
	Webhook *WebhookAnalysis `json:"webhook,omitempty"`
	// Kayenta compares the two shards in a standalone canary analysis.
	Kayenta *KayentaAnalysis `json:"kayenta,omitempty"`
	// SecretName names a Secret with credentials, in Shardgate's system namespace. Its key token is sent as a bearer
	// token, or username and password as basic authentication. Its key ca.crt replaces the trusted roots.
	// +kubebuilder:validation:MaxLength=253
	SecretName string `json:"secretName,omitempty"`
	// Timeout limits each request. Default: 30s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// Retries is how many more attempts follow one that gives no verdict, such as an error or an empty result. When they
	// are used up, the rollout fails. Default: 3.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Retries *int32 `json:"retries,omitempty"`
	// Interval is the wait before a retry, and between two polls of Kayenta. Default: 10s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	Interval *metav1.Duration `json:"interval,omitempty"`
}

// PrometheusAnalysis runs an instant query, and passes if every sample meets a condition.
type PrometheusAnalysis struct {
	// Address is the base URL of Prometheus.
	// +required
	// +kubebuilder:validation:MaxLength=2048
	Address string `json:"address"`
	// Query is PromQL. In it, ${rules}, ${from}, ${to} and ${rollout} stand for the names of the ShardRules, the two
	// shards and the rollout.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=16384
	Query string `json:"query"`
	// Pass is a CEL condition over a sample's value, which is called result. An example is "result < 0.01".
	// +required
	// +kubebuilder:validation:MaxLength=1024
	Pass string `json:"pass"`
}

// WebhookAnalysis asks a service of your own whether the step passes.
type WebhookAnalysis struct {
	// URL gets a POST with the rollout's state as JSON. A 2xx answer passes. 408, 429, 5xx and redirects give no
	// verdict, and any other answer fails.
	// +required
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
}

// KayentaAnalysis has Kayenta compare the old shard, as the control, with the new shard, as the experiment.
type KayentaAnalysis struct {
	// Address is the base URL of Kayenta.
	// +required
	// +kubebuilder:validation:MaxLength=2048
	Address string `json:"address"`
	// CanaryConfigID names a canary config stored in Kayenta.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	CanaryConfigID string `json:"canaryConfigId"`
	// LifetimeMinutes is how long Kayenta gathers metrics. A run that has not ended 10 minutes after that gives no
	// verdict. Default: 5.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10080
	LifetimeMinutes int32 `json:"lifetimeMinutes,omitempty"`
	// PassScore is the lowest score that passes. Default: 95.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	PassScore int32 `json:"passScore,omitempty"`
	// MetricsAccount is Kayenta's metricsAccountName. Default: Kayenta's choice.
	MetricsAccount string `json:"metricsAccount,omitempty"`
	// StorageAccount is Kayenta's storageAccountName and configurationAccountName. Default: Kayenta's choice.
	StorageAccount string `json:"storageAccount,omitempty"`
}

// AnalysisResult is the state of one check.
type AnalysisResult struct {
	// Name is the check's name in spec.analysis.
	Name string `json:"name"`
	// Step is the number of the step that was analysed.
	Step int32 `json:"step"`
	// Outcome is the result of the latest attempt.
	Outcome AnalysisOutcome `json:"outcome"`
	// Message gives the value, the score or the error.
	Message string `json:"message,omitempty"`
	// Errors counts the attempts that gave no verdict.
	Errors int32 `json:"errors,omitempty"`
	// Time is when the latest attempt ended.
	Time metav1.MicroTime `json:"time"`
	// Execution is the Kayenta run that is being polled.
	Execution *KayentaExecution `json:"execution,omitempty"`
}

// KayentaExecution identifies a run that Kayenta has started.
type KayentaExecution struct {
	// ID is Kayenta's canaryAnalysisExecutionId.
	ID string `json:"id"`
	// Started is when the run began.
	Started metav1.Time `json:"started"`
}

// AnalysisOutcome is the result of one attempt.
//
// +kubebuilder:validation:Enum=Running;Error;Passed;Failed
type AnalysisOutcome string

const (
	// AnalysisRunning means that the provider is still working, and will be asked again.
	AnalysisRunning AnalysisOutcome = "Running"
	// AnalysisError means that the attempt gave no verdict, and another will follow.
	AnalysisError AnalysisOutcome = "Error"
	// AnalysisPassed means that the check has passed for this step.
	AnalysisPassed AnalysisOutcome = "Passed"
	// AnalysisFailed means that the check has failed, and so has the rollout.
	AnalysisFailed AnalysisOutcome = "Failed"
)
