/* Several NHWC jobs in one, so that the images between them never leave the cache.

   Layout: each stage but the last keeps a few lines of its output in the task's scratch. Its
   pointers are set as if the whole image were there, so the kernels see their usual geometry.
   Loops: a task is `step` lines of the last stage, for which each stage asks the one before for the
   lines that it lacks. A thread that goes on with the next task finds most of those in its scratch,
   so only the lines at the edges of its band of tasks are computed twice. */
#ifndef PYCAFFE_LITE_NHWC_BANDS_H
#define PYCAFFE_LITE_NHWC_BANDS_H

#include "windows.h"

typedef struct {
    WindowJob job;
    float *held;
    int64_t first, last; /* the lines that are held */
} Stage;

INLINE int64_t line_floats(const WindowPlan *plan) { return plan->output[2] * plan->output_stride; }

INLINE int64_t held_floats(const BandsPlan *plan, int64_t number) {
    return padded_stride(plan->held_lines[number] * line_floats(&plan->stages[number]) + PANEL);
}

static void hold_lines(const BandsPlan *plan, Stage *stages, int64_t number, int64_t first,
                       int64_t last, float *scratch);

static void compute_lines(const BandsPlan *plan, Stage *stages, int64_t number, int64_t first,
                          int64_t last, float *scratch) {
    WindowJob *job = &stages[number].job;
    if (number) {
        const WindowPlan *own = &job->plan;
        const int64_t top = first * own->stride[1] - own->pad[1];
        const int64_t last_window = round_up(last, line_unit(&plan->stages[number])) - 1;
        const int64_t bottom = last_window * own->stride[1] - own->pad[1] + line_reach(own);
        hold_lines(plan, stages, number - 1, max64(top, 0), min64(bottom, own->input[1]), scratch);
        job->input = stages[number - 1].job.output;
    }
    slide_lines(job, first, last, scratch);
}

static void hold_lines(const BandsPlan *plan, Stage *stages, int64_t number, int64_t first,
                       int64_t last, float *scratch) {
    Stage *stage = &stages[number];
    const int64_t line = line_floats(&stage->job.plan);
    const int64_t unit = line_unit(&plan->stages[number]);
    if (first >= last || last <= stage->last) return;
    if (first >= stage->last) {
        stage->first = stage->last = first / unit * unit;
    } else if (first > stage->first) {
        const float *kept = stage->held + (first - stage->first) * line;
        memmove(stage->held, kept, (stage->last - first) * line * sizeof(float));
        stage->first = first;
    }
    stage->job.output = (float *)((uintptr_t)stage->held - stage->first * line * sizeof(float));
    const int64_t lacking = stage->last;
    stage->last = min64(round_up(last, unit), stage->job.plan.output[1]);
    compute_lines(plan, stages, number, lacking, stage->last, scratch);
}

typedef struct {
    const BandsPlan *plan;
    void *operands[MAX_STAGES][WINDOW_OPERANDS];
} Bands;

/* The start of a task's scratch. */
typedef struct {
    _Alignas(CACHE_LINE) Stage stages[MAX_STAGES];
    float *passing; /* the kernels' own scratch */
} Progress;

INLINE int64_t count_steps(const BandsPlan *plan) {
    return ceil_div(plan->stages[plan->count - 1].output[1], plan->step);
}

static void start_band(const Bands *bands, int64_t image, Progress *progress) {
    const int64_t final = bands->plan->count - 1;
    float *scratch = (float *)(progress + 1);
    for (int64_t number = 0; number <= final; number++) {
        WindowJob job = window_job(&bands->plan->stages[number], bands->operands[number]);
        const int64_t pixels_before = image * volume(job.plan.output);
        if (number == 0) job.input += image * volume(job.plan.input) * job.plan.input_stride;
        if (number == final) job.output += pixels_before * job.plan.output_stride;
        if (job.residual) job.residual += pixels_before * job.plan.residual_stride;
        progress->stages[number] = (Stage){.job = job, .held = scratch};
        if (number < final) scratch += held_floats(bands->plan, number);
    }
    progress->passing = scratch;
}

static void band_task(const void *untyped, int64_t task, void *scratch) {
    const Bands *bands = untyped;
    const BandsPlan *plan = bands->plan;
    const int64_t final = plan->count - 1;
    const int64_t steps = count_steps(plan);
    const int64_t first = task % steps * plan->step;
    Progress *progress = scratch;
    if (!first || !*continues_scratch(scratch)) start_band(bands, task / steps, progress);
    const int64_t last = min64(first + plan->step, plan->stages[final].output[1]);
    compute_lines(plan, progress->stages, final, first, last, progress->passing);
}

INLINE int64_t step_of(const BandsPlan *plan, int64_t line) {
    const int64_t height = plan->stages[plan->count - 1].output[1];
    return line / height * count_steps(plan) + line % height / plan->step;
}

static TaskSet band_writers(const void *untyped, Lines lines) {
    const BandsPlan *plan = ((const Bands *)untyped)->plan;
    const int64_t first = step_of(plan, lines.first);
    return (TaskSet){
        .first = first, .count = step_of(plan, lines.end - 1) + 1 - first, .repeats = 1};
}

static void nhwc_bands(const void *untyped, void *const *operands, JobList *list) {
    const BandsPlan *plan = untyped;
    const int64_t tasks = plan->stages[0].images * count_steps(plan);
    Bands bands = {.plan = plan};
    memcpy(bands.operands, operands, plan->count * sizeof bands.operands[0]);
    int64_t held = 0;
    int64_t passing = 0;
    for (int64_t number = 0; number < plan->count; number++) {
        const WindowJob job = window_job(&plan->stages[number], bands.operands[number]);
        if (number + 1 < plan->count) held += held_floats(plan, number);
        passing = max64(passing, window_scratch(&job));
    }
    ADD_JOB(list, band_task, bands, tasks, sizeof(Progress) + (held + passing) * sizeof(float));
    /* It follows no producer: a thread that took a task out of turn would start a new band. */
    describe_lines(list, NULL, band_writers);
}

#endif
