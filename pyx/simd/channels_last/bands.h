/* Several channels-last jobs in one, so that the images between them never leave the cache.

   Layout: each stage but the last keeps a few lines of its output in the task's scratch. Its
   pointers are set as if the whole image were there, so the kernels see their usual geometry.
   Loops: tasks over images and bands of the last stage's lines; then `step` lines at a time, for
   which each stage asks the one before for the lines that it lacks. Only lines at the edge of a
   band are computed twice. */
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

static void band_task(const void *untyped, int64_t task, void *untyped_scratch) {
    const Bands *bands = untyped;
    const BandsPlan *plan = &bands->plan;
    const int64_t band = take_digit(&task, plan->bands);
    const int64_t image = task;
    const int64_t final = plan->stages - 1;
    float *scratch = untyped_scratch;
    Stage stages[MOST_STAGES];
    for (int64_t number = 0; number <= final; number++) {
        WindowJob job = bands->jobs[number];
        const int64_t pixels_before = image * volume(job.plan.output);
        if (number == 0) job.input += image * volume(job.plan.input) * job.plan.input_pitch;
        if (number == final) job.output += pixels_before * job.plan.output_pitch;
        if (job.residual) job.residual += pixels_before * job.plan.residual_pitch;
        stages[number] = (Stage){.job = job, .held = scratch};
        if (number < final) scratch += held_floats(bands, number);
    }
    const int64_t height = bands->jobs[final].plan.output[1];
    const int64_t unit = plan->unit[final];
    const int64_t units = ceil_div(height, unit);
    const int64_t last = min64(units * (band + 1) / plan->bands * unit, height);
    for (int64_t line = units * band / plan->bands * unit; line < last; line += plan->step)
        compute_lines(plan, stages, final, line, min64(line + plan->step, last), scratch);
}

static int slide_bands(const Pool *pool, const Bands *bands) {
    int64_t held = 0;
    int64_t passing = 0;
    for (int64_t number = 0; number < bands->plan.stages; number++) {
        if (number + 1 < bands->plan.stages) held += held_floats(bands, number);
        passing = max64(passing, window_scratch(&bands->jobs[number]));
    }
    const int64_t tasks = bands->jobs[0].plan.images * bands->plan.bands;
    return pool->run(band_task, bands, tasks, (held + passing) * sizeof(float));
}

#endif
