package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Analysis is a check by exactly one of prometheus, webhook and kayenta.
//
// +kubebuilder:validation:XValidation:rule="(has(self.prometheus) ? 1 : 0) + (has(self.webhook) ? 1 : 0) + (has(self.kayenta) ? 1 : 0) == 1",message="an analysis needs exactly one of prometheus, webhook and kayenta"
type Analysis struct {
	// Name identifies the analysis in the status.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Prometheus judges the result of an instant query.
	Prometheus *PrometheusAnalysis `json:"prometheus,omitempty"`
	// Webhook posts the rollout's state. A 2xx answer passes.
	Webhook *WebhookAnalysis `json:"webhook,omitempty"`
	// Kayenta compares the two shards in a standalone canary analysis.
	Kayenta *KayentaAnalysis `json:"kayenta,omitempty"`
	// SecretName names a Secret in the system namespace, with token, or username and password, or ca.crt.
	// +kubebuilder:validation:MaxLength=253
	SecretName string `json:"secretName,omitempty"`
	// Timeout limits each request. Default: 30s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// Retries is how often an error, an empty result or NaN is retried before the analysis fails. Default: 3.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Retries *int32 `json:"retries,omitempty"`
	// Interval is the wait before a retry, and between two polls of Kayenta. Default: 10s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	Interval *metav1.Duration `json:"interval,omitempty"`
}

// PrometheusAnalysis passes when every sample of a query does.
type PrometheusAnalysis struct {
	// Address is the server's base URL.
	// +kubebuilder:validation:MaxLength=2048
	Address string `json:"address"`
	// Query is PromQL, in which ${rules}, ${from}, ${to} and ${rollout} stand for those names.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=16384
	Query string `json:"query"`
	// Pass is CEL over a sample's value, called result, such as "result < 0.01".
	// +kubebuilder:validation:MaxLength=1024
	Pass string `json:"pass"`
}

// WebhookAnalysis leaves the verdict to a service of the user's.
type WebhookAnalysis struct {
	// URL gets a POST. 2xx passes; 408, 429, 5xx and redirects are retried; any other answer fails.
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
}

// KayentaAnalysis has from as the control scope, to as the experiment scope, and the rules' name as the location.
type KayentaAnalysis struct {
	// Address is the server's base URL.
	// +kubebuilder:validation:MaxLength=2048
	Address string `json:"address"`
	// CanaryConfigID names a canary config stored in Kayenta.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	CanaryConfigID string `json:"canaryConfigId"`
	// LifetimeMinutes is how long Kayenta gathers metrics. Default: 5.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10080
	LifetimeMinutes int32 `json:"lifetimeMinutes,omitempty"`
	// PassScore is the least score that passes. Default: 95.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	PassScore int32 `json:"passScore,omitempty"`
	// MetricsAccount is Kayenta's metricsAccountName. Default: Kayenta's choice.
	MetricsAccount string `json:"metricsAccount,omitempty"`
	// StorageAccount is Kayenta's storageAccountName and configurationAccountName. Default: Kayenta's choice.
	StorageAccount string `json:"storageAccount,omitempty"`
}

// AnalysisResult is where one analysis stands.
type AnalysisResult struct {
	// Name is the analysis's name.
	Name string `json:"name"`
	// Step is the number of the step that was analysed.
	Step int32 `json:"step"`
	// Outcome is that of the latest attempt.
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

// KayentaExecution is a run that has been started.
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

// The values of AnalysisOutcome. Running and Error are followed by another attempt.
const (
	AnalysisRunning AnalysisOutcome = "Running"
	AnalysisError   AnalysisOutcome = "Error"
	AnalysisPassed  AnalysisOutcome = "Passed"
	AnalysisFailed  AnalysisOutcome = "Failed"
)
