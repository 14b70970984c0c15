import numpy as np
import pytest
from task_bench import copy_image, halves

from delid.ane.descriptor import Image
from delid.ane.driver import Driver
from delid.ane.engine import task_manager as tm
from delid.core.errors import DelidError, InputError


def test_the_registers_alone_run_a_program():
    image, space = copy_image(relu=True), tm.AddressSpace()
    device, program = tm.TaskManager(space), Driver().load(image)
    program.write("x", np.arange(-4, 4).reshape(1, 1, 1, 8))
    queue = 0x1000 + 4 * 0x148
    addresses = {bar: space.map(buffer) for bar, buffer in program.buffers.items()}
    for bar, address in addresses.items():
        device.write(queue + 0x20 + 4 * bar, address)
    for offset, value in {
        0x0C: 0x1000,
        queue: 1,
        queue + 0xA0: 7 << 8 | 1,
        0x00: addresses[0],
        0x04: 156 << 16 | 1,
    }.items():
        device.write(offset, value)
    device.write(0x08, 4 << 8 | 5)
    assert not program.read("y").any()
    assert (device.read(0x54), device.read(0x44), device.read(0x14)) == (1, 7 << 16, 1)
    assert program.read("y").ravel().tolist() == [0, 0, 0, 0, 0, 1, 2, 3]
    with pytest.raises(InputError, match="no newly filled slot"):
        device.write(0x08, 4 << 8 | 5)


def test_queues_run_by_priority_and_each_in_order():
    driver, order = Driver(), []
    jobs = [
        driver.submit(driver.load(copy_image()), on_task=lambda _, name=name: order.append(name), queue=queue)
        for name, queue in zip("abcde", (7, 4, 0, 4, 0), strict=True)
    ]
    assert order == []
    driver.wait(jobs[0])
    assert "".join(order) == "cebda"


def test_a_third_job_waits_for_one_of_two_slots_and_each_keeps_its_buffers():
    driver = Driver()
    programs, jobs = [driver.load(copy_image(scale=2)) for _ in range(5)], []
    for seed, program in enumerate(programs):
        program.write("x", halves((1, 1, 1, 8), seed))
        jobs.append(driver.submit(program))
        assert sum(not job.done for job in jobs) == min(len(jobs), 2)
    driver.wait(jobs[-1])
    for program in programs:
        assert np.array_equal(program.read("y"), 2 * program.read("x"))


def test_a_fault_belongs_to_its_own_job():
    driver, good = Driver(), copy_image()
    bad = Image.build([good.tasks[0].with_fields({"Header.Bars.RBase0": 20})], b"", good.tensors)
    failing, following = driver.submit(driver.load(bad)), driver.submit(driver.load(good))
    assert len(driver.wait(following)) == 1
    with pytest.raises(InputError, match="task 0: BAR 20 has no buffer"):
        driver.wait(failing)


def test_the_driver_works_on_after_an_interrupt():
    def interrupt(_):
        raise KeyboardInterrupt

    driver = Driver()
    program = driver.load(copy_image())
    job = driver.submit(program, on_task=interrupt)
    with pytest.raises(KeyboardInterrupt):
        driver.wait(job)
    with pytest.raises(DelidError, match="interrupted"):
        driver.wait(job)
    assert all(len(driver.run(program)) == 1 for _ in range(300))


def test_a_run_of_tasks_can_be_submitted_alone():
    tasks = [copy_image(scale=scale).tasks[0] for scale in (1, 2, 3, 4)]
    driver = Driver()
    program = driver.load(Image.build(tasks, b"", copy_image().tensors))
    program.write("x", np.ones((1, 1, 1, 8)))
    assert [task.index for task in driver.run(program, range(1, 3))] == [1, 2]
    assert (program.read("y") == 3).all()
    with pytest.raises(InputError, match="not a run of the program's 4 tasks"):
        driver.run(program, range(3, 5))


def test_a_wrong_name_or_shape_is_refused():
    program = Driver().load(copy_image())
    with pytest.raises(InputError, match="no tensor 'z'; it has 'x', 'y'"):
        program.read("z")
    with pytest.raises(InputError, match=r"has shape \(1, 1, 1, 8\)"):
        program.write("x", np.ones(3))
