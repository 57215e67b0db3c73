/* Several channels-last jobs in one, so that the images between them never leave the cache.

   Layout: each stage but the last keeps a few lines of its output in the task's scratch. Its
   pointers are set as if the whole image were there, so the kernels see their usual geometry.
   Loops: a task is `step` lines of the last stage, for which each stage asks the one before for the
   lines that it lacks. A thread that goes on with the next task finds most of those in its scratch,
   so only the lines at the edges of its band of tasks are computed twice. */
#ifndef PYCAFFE_LITE_BANDS_H
#define PYCAFFE_LITE_BANDS_H

#include "windows.h"

typedef struct {
    WindowJob job;
    float *held;
    int64_t first, last; /* the lines that are held */
} Stage;

INLINE int64_t line_floats(const WindowPlan *plan) { return plan->output[2] * plan->output_pitch; }

INLINE int64_t held_floats(const Bands *bands, int64_t number) {
    return padded_pitch(bands->plan.held_lines[number] * line_floats(&bands->jobs[number].plan) +
                        PANEL);
}

static void hold_lines(const BandsPlan *plan, Stage *stages, int64_t number, int64_t first,
                       int64_t last, float *scratch);

static void compute_lines(const BandsPlan *plan, Stage *stages, int64_t number, int64_t first,
                          int64_t last, float *scratch) {
    WindowJob *job = &stages[number].job;
    if (number) {
        const WindowPlan *own = &job->plan;
        const int64_t top = first * own->stride[1] - own->pad[1];
        const int64_t last_window = round_up(last, plan->unit[number]) - 1;
        const int64_t bottom = last_window * own->stride[1] - own->pad[1] + plan->reach[number];
        hold_lines(plan, stages, number - 1, max64(top, 0), min64(bottom, own->input[1]), scratch);
        job->input = stages[number - 1].job.output;
    }
    slide_lines(job, first, last, scratch);
}

static void hold_lines(const BandsPlan *plan, Stage *stages, int64_t number, int64_t first,
                       int64_t last, float *scratch) {
    Stage *stage = &stages[number];
    const int64_t line = line_floats(&stage->job.plan);
    const int64_t unit = plan->unit[number];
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
    const Bands *bands;
    _Atomic(void *) *scratch_of; /* for each task, where it ran, or NULL */
} BandsRun;

/* The start of a task's scratch. */
typedef struct {
    _Alignas(CACHE_LINE) int64_t task;
    Stage stages[MOST_STAGES];
    float *passing; /* the kernels' own scratch */
} Progress;

INLINE int64_t count_steps(const Bands *bands) {
    return ceil_div(bands->jobs[bands->plan.stages - 1].plan.output[1], bands->plan.step);
}

static void start_band(const Bands *bands, int64_t image, Progress *progress) {
    const int64_t final = bands->plan.stages - 1;
    float *scratch = (float *)(progress + 1);
    for (int64_t number = 0; number <= final; number++) {
        WindowJob job = bands->jobs[number];
        const int64_t pixels_before = image * volume(job.plan.output);
        if (number == 0) job.input += image * volume(job.plan.input) * job.plan.input_pitch;
        if (number == final) job.output += pixels_before * job.plan.output_pitch;
        if (job.residual) job.residual += pixels_before * job.plan.residual_pitch;
        progress->stages[number] = (Stage){.job = job, .held = scratch};
        if (number < final) scratch += held_floats(bands, number);
    }
    progress->passing = scratch;
}

static void band_task(const void *untyped, int64_t task, void *scratch) {
    const BandsRun *run = untyped;
    const BandsPlan *plan = &run->bands->plan;
    const int64_t final = plan->stages - 1;
    const int64_t steps = count_steps(run->bands);
    const int64_t first = task % steps * plan->step;
    Progress *progress = scratch;
    const int goes_on = first && run->scratch_of[task - 1] == scratch && progress->task == task - 1;
    if (!goes_on) start_band(run->bands, task / steps, progress);
    progress->task = task;
    run->scratch_of[task] = scratch;
    const int64_t last = min64(first + plan->step, run->bands->jobs[final].plan.output[1]);
    compute_lines(plan, progress->stages, final, first, last, progress->passing);
}

static int slide_bands(const Pool *pool, const Bands *bands) {
    int64_t held = 0;
    int64_t passing = 0;
    for (int64_t number = 0; number < bands->plan.stages; number++) {
        if (number + 1 < bands->plan.stages) held += held_floats(bands, number);
        passing = max64(passing, window_scratch(&bands->jobs[number]));
    }
    const int64_t tasks = bands->jobs[0].plan.images * count_steps(bands);
    const BandsRun run = {bands, pool->workspace(tasks * sizeof *run.scratch_of)};
    if (!run.scratch_of) return -1;
    memset((void *)run.scratch_of, 0, tasks * sizeof *run.scratch_of);
    return pool->run(band_task, &run, tasks, sizeof(Progress) + (held + passing) * sizeof(float));
}

#endif
